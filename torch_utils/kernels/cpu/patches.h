// The squares into which a convolution cuts its images, and the matrices that hold them once transformed.
#pragma once

#include <memory>

#include "pixel.h"
#include "winograd.h"

// Channels are taken 16 at a time. The last panel overlaps the one before it rather than reach past the end.
inline int64_t panel_start(int64_t panel, int64_t channels) {
    return std::max<int64_t>(0, std::min(panel * kLanes, channels - kLanes));
}

// One matrix for each point of the transform. Its memory is not cleared.
class Matrices {
public:
    Matrices(int64_t count, int64_t pixels) : pitch(pixels | 1), data_(new Pixel[count * pitch]) {
        prefer_huge_pages(data_.get(), count * pitch * sizeof(Pixel));
    }

    Pixel* operator[](int64_t point) const { return data_.get() + point * pitch; }

    const int64_t pitch;  // Odd: the points of a patch spread over cache sets.

private:
    const std::unique_ptr<Pixel[]> data_;
};

struct Patch {
    int64_t image, top, left;
};

// Numbers the squares of kSide pixels that cover a batch.
template <int kSide>
class Patches {
public:
    explicit Patches(const Images& y)
        : count_(y.count), rows_(divide_up(y.height, kSide)), columns_(divide_up(y.width, kSide)) {}

    int64_t size() const { return count_ * rows_ * columns_; }

    Patch operator[](int64_t index) const {
        return {index / columns_ / rows_, index / columns_ % rows_ * kSide, index % columns_ * kSide};
    }

private:
    const int64_t count_, rows_, columns_;
};

// A square of a channels-last image, which may reach beyond its edges and reads zeros there.
template <int kSide>
class Window {
public:
    Window(const Images& images, Patch patch, int64_t padding, const Stored* zeros) {
        for (int row = 0; row < kSide; ++row)
            for (int column = 0; column < kSide; ++column) {
                const int64_t y = patch.top + row - padding, x = patch.left + column - padding;
                const bool is_inside = y >= 0 && y < images.height && x >= 0 && x < images.width;
                pixels_[row][column] = is_inside ? images.at(patch.image, y, x) : zeros;
            }
    }

    Vector read(int row, int column, int64_t channel) const { return load(pixels_[row][column] + channel); }

private:
    const Stored* pixels_[kSide][kSide];
};

// Writes the input of a patch, times `styles` [N, channels] if there are any, as one row of each point's matrix.
template <class Scheme>
void spread_patch(const Images& x, Patch patch, int64_t padding, const Stored* zeros, const Real* styles,
                  const Matrices& matrices, int64_t row_start) {
    constexpr int kPoints = Scheme::kPoints;
    const Window<kPoints> window(x, {patch.image, patch.top * Scheme::kStride, patch.left * Scheme::kStride}, padding,
                                 zeros);
    const int64_t channels = x.channels, pitch = matrices.pitch * kLanes;
    Real* const first = reinterpret_cast<Real*>(matrices[0]) + row_start;
    for (int64_t next = 0; next < channels; next += kVectorLanes) {
        const int64_t channel = std::min(next, channels - kVectorLanes);
        const Vector style = styles ? load(styles + patch.image * channels + channel) : Vector{} + 1;
        along_both_axes<kPoints, kPoints, Scheme::spread>(
            [&](int row, int column) { return window.read(row, column, channel); },
            [&](int row, int column, Vector value) {
                store(first + (row * kPoints + column) * pitch + channel, value * style);
            });
    }
}
