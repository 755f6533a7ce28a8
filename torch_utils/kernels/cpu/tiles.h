// Cuts an output tensor into pieces of work for the threads.
#pragma once

#include "pixel.h"

struct Tile {
    int64_t group, top, bottom, left, width;
};

class Tiling {
public:
    // Narrow tiles keep a resampler's rows in cache. Rows are split only to feed idle threads, because every cut
    // computes the filter's halo again.
    Tiling(const Images& output, int64_t max_width, int64_t threads)
        : groups_(output.groups()), height_(output.height), width_(output.width) {
        constexpr int64_t kTilesPerThread = 4, kMinRows = 32, kAlign = 8;
        tile_width = std::min(width_, divide_up(divide_up(width_, divide_up(width_, max_width)), kAlign) * kAlign);
        columns_ = divide_up(width_, tile_width);
        const int64_t wanted = threads > 1 ? divide_up(kTilesPerThread * threads, groups_ * columns_) : 1;
        bands_ = std::max<int64_t>(1, std::min(wanted, height_ / kMinRows));
    }

    int64_t size() const { return groups_ * columns_ * bands_; }

    // How many tiles make it worth waking another thread.
    int64_t grain() const { return divide_up(2048, tile_width * (height_ / bands_)); }

    Tile operator[](int64_t index) const {
        const int64_t left = index % columns_ * tile_width, band = index / columns_ % bands_;
        return {index / columns_ / bands_, height_ * band / bands_, height_ * (band + 1) / bands_, left,
                std::min(tile_width, width_ - left)};
    }

    int64_t tile_width;

private:
    int64_t groups_, height_, width_, columns_, bands_;
};
