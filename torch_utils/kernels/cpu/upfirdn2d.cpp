// Upsample, filter and downsample, one tile of 16 planes at a time.
#include "resampler.h"
#include "tiles.h"

constexpr int64_t kTileWidth = 72;  // Output pixels. Widths from 24 up ran equally fast on a Zen 3.

EXPORT Status upfirdn2d(const Threads* threads, const Images* x, const Filter* filter, const Images* y) try {
    prefer_huge_pages(*y);
    const Tiling tiles(*y, kTileWidth, threads->count);
    threads->share(tiles.size(), tiles.grain(), [&](Queue& queue) {
        Resampler resampler(*filter, x->height, x->width, tiles.tile_width);
        std::vector<Pixel> result(tiles.tile_width + Resampler::overrun(*filter));
        for (int64_t index; queue.take(index);) {
            const Tile tile = tiles[index];
            const PlaneGroup input(*x, tile.group), output(*y, tile.group);
            resampler.begin(tile.left, tile.width);
            for (int64_t m = tile.top; m < tile.bottom; ++m) {
                resampler.row(m, result.data(), [&](int64_t row, Pixel* pixels) {
                    input.load(row, resampler.input_left, resampler.input_width, pixels);
                });
                output.store(m, tile.left, tile.width, result.data());
            }
        }
    });
    return kDone;
} catch (...) {
    return failure();
}
