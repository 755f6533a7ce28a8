// Upsample, filter and downsample, one tile of 16 planes at a time.
#include "resampler.h"
#include "small_filter.h"
#include "tiles.h"

constexpr int64_t kTileWidth = 72;  // Output pixels. Widths from 24 up ran equally fast on a Zen 3.

EXPORT Status modulate(const Threads* threads, const Images* x, const Finish* finish, const Images* y);

// `finish` may be null. Otherwise it needs a scale and takes no styles, and `y` must be dense and channels-last.
EXPORT Status upfirdn2d(const Threads* threads, const Images* x, const Filter* filter, const Finish* finish,
                        const Images* y) try {
    prefer_huge_pages(*y);
    if (const Factors factors(*filter); SmallFilter::suits(*x, *filter, factors, *y)) {
        SmallFilter(*x, *filter, factors, finish, *y).run(*threads);
        return kDone;
    }
    const Tiling tiles(*y, kTileWidth, threads->count);
    threads->share(tiles.size(), tiles.grain(), [&](Queue& queue) {
        Resampler resampler(*filter, x->height, x->width, tiles.tile_width);
        for (int64_t index; queue.take(index);) {
            const Tile tile = tiles[index];
            const PlaneGroup input(*x, tile.group), output(*y, tile.group);
            resampler.begin(tile);
            for (int64_t m = tile.top; m < tile.bottom; ++m) {
                const Pixel* const result = resampler.row(m, [&](int64_t row, Pixel* pixels) {
                    input.load(row, resampler.span().left, resampler.span().width, pixels);
                });
                output.store(m, tile.left, tile.width, result);
            }
        }
    });
    return finish ? modulate(threads, y, finish, y) : kDone;
} catch (...) {
    return failure();
}
