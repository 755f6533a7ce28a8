// y = second(activation(first(x + bias))), two resamplers chained so that the high-rate image stays in cache.
// The gradient is the same chain with the adjoint resamplers exchanged, and the activation replayed from its record.
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "resampler.h"
#include "tiles.h"

// Mirrored by `Activation` in library.py. The gain is positive, so the caller folds it into the first filter.
struct Activation {
    // [plane groups, height, width], or null. Bit i says that lane i was positive, bit 16 + i that it was clamped.
    uint32_t* record;
    int64_t replay;         // Read the record instead of looking at the signal.
    int64_t height, width;  // Of the high-rate image.
    double slope, clamp;
};

namespace {

// Output pixels. The fastest width on a Zen 3: narrower tiles lose more to the filters' halo than they gain in cache.
constexpr int64_t kTileWidth = 128;

using Mask = decltype(Vector{} > Vector{});

inline Mask lane_bits(int first) {
    Mask bits;
    for (int lane = 0; lane < kVectorLanes; ++lane) bits[lane] = 1u << (first + lane);
    return bits;
}

inline uint32_t pack(Mask mask) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    if (sizeof(Real) == 4) return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(__AVX2__) && VECTOR_BYTES == 32
    if (sizeof(Real) == 4) return _mm256_movemask_ps((__m256)mask);
#endif
    mask &= lane_bits(0);
    uint32_t bits = 0;
    for (int lane = 0; lane < kVectorLanes; ++lane) bits |= mask[lane];
    return bits;
}

void activate(Pixel* pixels, int64_t count, Real slope, Real clamp, uint32_t* record) {
    for (int64_t i = 0; i < count; ++i) {
        uint32_t bits = 0;
        for (int p = 0; p < kParts; ++p) {
            const Vector before = pixels[i].part[p], bent = leaky(before, slope), after = clipped(bent, clamp);
            pixels[i].part[p] = after;
            bits |= (pack(before > 0) | pack(after != bent) << kLanes) << p * kVectorLanes;
        }
        // Tiles overlap by the second filter's halo; neighbours store the same word there.
        __atomic_store_n(record + i, bits, __ATOMIC_RELAXED);
    }
}

void replay(Pixel* pixels, int64_t count, Real slope, const uint32_t* record) {
    for (int64_t i = 0; i < count; ++i) {
        const Mask bits = Mask{} + int32_t(record[i]);
        for (int p = 0; p < kParts; ++p) {
            const Vector value = pixels[i].part[p];
            const Vector bent = (bits & lane_bits(p * kVectorLanes)) == 0 ? value * slope : value;
            pixels[i].part[p] = (bits & lane_bits(kLanes + p * kVectorLanes)) == 0 ? bent : Vector{};
        }
    }
}

void apply(const Activation& activation, int64_t group, int64_t row, int64_t left, int64_t count, Pixel* pixels) {
    uint32_t* record = activation.record + (group * activation.height + row) * activation.width + left;
    if (activation.replay) return replay(pixels, count, activation.slope, record);
    activate(pixels, count, activation.slope, activation.clamp, record);
}

Pixel gather_bias(const Real* bias, int64_t channels, int64_t group) {
    Pixel pixel{};
    for (int lane = 0; bias && lane < kLanes; ++lane)
        pixel.part[lane / kVectorLanes][lane % kVectorLanes] = bias[(group * kLanes + lane) % channels];
    return pixel;
}

}  // namespace

EXPORT int32_t filtered_lrelu(const Threads* threads, const Images* x, const Real* bias, const Filter* first_filter,
                              const Activation* activation, const Filter* second_filter, const Images* y) {
    prefer_huge_pages(*y);
    const Tiling tiles(*y, kTileWidth, *threads);
    return threads->share(tiles.size(), 1, [&](Queue& queue) {
        Resampler first(*first_filter, x->height, x->width, second_filter->x.max_inputs(tiles.tile_width));
        Resampler second(*second_filter, activation->height, activation->width, tiles.tile_width,
                         Resampler::overrun(*first_filter));
        const auto curve = [slope = Real(activation->slope), clamp = Real(activation->clamp)](Vector value) {
            return clipped(leaky(value, slope), clamp);
        };
        std::vector<Pixel> result(tiles.tile_width + Resampler::overrun(*second_filter));
        for (int64_t index; queue.take(index);) {
            const Tile tile = tiles[index];
            const PlaneGroup input(*x, tile.group), output(*y, tile.group);
            const Pixel offset = gather_bias(bias, x->channels, tile.group);
            const auto biased_row = [&](int64_t row, Pixel* pixels) {
                input.load(row, first.input_left, first.input_width, pixels, offset);
            };
            const auto activated_row = [&](int64_t row, Pixel* pixels) {
                if (!activation->record) return first.row(row, pixels, biased_row, curve);
                first.row(row, pixels, biased_row);
                apply(*activation, tile.group, row, second.input_left, second.input_width, pixels);
            };
            second.begin(tile.left, tile.width);
            first.begin(second.input_left, second.input_width);
            for (int64_t m = tile.top; m < tile.bottom; ++m) {
                second.row(m, result.data(), activated_row);
                output.store(m, tile.left, tile.width, result.data());
            }
        }
    });
}
