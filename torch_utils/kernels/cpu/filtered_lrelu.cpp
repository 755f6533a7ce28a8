// y = styles * second(activation(first(x * gains + bias))), two resamplers chained so that the high-rate image stays in
// cache.
// The gradient is the same chain with the adjoint resamplers exchanged, and the activation replayed from its record.
#include "finish.h"
#include "resampler.h"
#include "tiles.h"

// Mirrored in filtering.py. The gain is positive, so the caller folds it into the first filter.
struct Activation {
    // [plane groups, height, width], or null. Bit i says that lane i was positive, bit 16 + i that it was clamped.
    uint32_t* record;
    int64_t replay;         // Follow the record, not the signal. Clamped samples become +-clamp, so 0 makes it linear.
    int64_t height, width;  // Of the high-rate image.
    double slope, clamp;
};

// Mirrored in filtering.py. Any of them may be null.
struct Scales {
    const Real* gains;  // [N, C]
    const Real* bias;   // [C]
    Styles styles;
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

constexpr uint32_t kClampedBits = 0xffff0000;

// For the lanes of part p: whether each was positive, and whether it was clamped.
inline Mask was_positive(uint32_t word, int p) { return ((Mask{} + int32_t(word)) & lane_bits(p * kVectorLanes)) != 0; }
inline Mask was_clamped(uint32_t word, int p) { return was_positive(word >> kLanes, p); }

inline Vector limit(uint32_t word, int p, Real clamp) {
    return was_positive(word, p) ? Vector{} + clamp : Vector{} - clamp;
}

void replay(Pixel* pixels, int64_t count, Real slope, Real clamp, const uint32_t* record) {
    for (int64_t i = 0; i < count; ++i)
        for (int p = 0; p < kParts; ++p) {
            Vector& value = pixels[i].part[p];
            value = was_positive(record[i], p) ? value : value * slope;
            if (record[i] & kClampedBits) value = was_clamped(record[i], p) ? limit(record[i], p, clamp) : value;
        }
}

// Adds each clamped sample to `sum`, with the sign of the limit that it met.
void add_clamped(const Pixel* pixels, int64_t count, const uint32_t* record, Pixel& sum) {
    for (int64_t i = 0; i < count; ++i)
        for (int p = 0; record[i] & kClampedBits && p < kParts; ++p)
            sum.part[p] += was_clamped(record[i], p) ? pixels[i].part[p] * limit(record[i], p, 1) : Vector{};
}

// The gains, bias and styles of 16 planes.
struct PlaneScales {
    PlaneScales(const Scales& scales, const Images& x, int64_t group) {
        const int64_t planes = x.count * x.channels;
        for (int p = 0; p < kParts; ++p) {
            const int64_t first = group * kLanes + p * kVectorLanes,
                          lanes = std::min<int64_t>(planes - first, kVectorLanes);
            gains.part[p] = scales.gains ? load(scales.gains + first, lanes) : Vector{} + 1;
            styles.part[p] = scales.styles.at(first, lanes);
            for (int lane = 0; scales.bias && lane < kVectorLanes; ++lane)
                bias.part[p][lane] = scales.bias[(first + lane) % x.channels];
        }
    }

    Pixel gains, bias{}, styles;
};

// What a tile of the gradient adds up: dy * y, the samples that were clamped, and dx before its gain.
struct Totals {
    Pixel products, clamped, results;
};

// One thread's resamplers and rows.
class Chain {
public:
    Chain(const Images& x, const Scales& scales, const Filter& first, const Activation& activation,
          const Filter& second, const Images& y, int64_t tile_width)
        : x_(x),
          y_(y),
          scales_(scales),
          activation_(activation),
          second_filter_(second),
          first_(first, x.height, x.width, second.x.max_inputs(tile_width)),
          second_(second, activation.height, activation.width, tile_width, Resampler::overrun(first)),
          result_(tile_width + Resampler::overrun(second)) {}

    void forward(Tile tile) {
        const PlaneScales scales(scales_, x_, tile.group);
        const PlaneGroup input(x_, tile.group), output(y_, tile.group);
        const Real slope = activation_.slope, clamp = activation_.clamp;
        const auto input_row = [&](int64_t row, Pixel* pixels) {
            input.load(row, first_.input_left, first_.input_width, pixels, scales.gains, scales.bias);
        };
        const auto high_row = [&](int64_t row, Pixel* pixels) {
            const auto curve = [slope, clamp](Vector value) { return clipped(leaky(value, slope), clamp); };
            if (!activation_.record) return first_.row(row, pixels, input_row, curve);
            first_.row(row, pixels, input_row);
            if (activation_.replay) return replay(pixels, second_.input_width, slope, clamp, record(tile, row));
            activate(pixels, second_.input_width, slope, clamp, record(tile, row));
        };
        begin(tile);
        for (int64_t m = tile.top; m < tile.bottom; ++m) {
            second_.row(m, result_.data(), high_row);
            output.store(m, tile.left, tile.width, result_.data(), scales.styles);
        }
    }

    // Here x is the gradient of the forward pass's `result`.
    Totals backward(Tile tile, const Images& result) {
        const PlaneScales scales(scales_, x_, tile.group);
        const PlaneGroup input(x_, tile.group), output(y_, tile.group);
        // Tiles overlap by the second filter's halo. It belongs to the later tile, if there is one.
        const int64_t right = tile.left + tile.width;
        const int64_t last_row = tile.bottom < y_.height ? second_filter_.y.first_input(tile.bottom) : INT64_MAX;
        const int64_t last_column = right < y_.width ? second_filter_.x.first_input(right) : INT64_MAX;
        Totals totals{};
        const auto input_row = [&](int64_t row, Pixel* pixels) {
            input.load(row, first_.input_left, first_.input_width, pixels, scales.styles);
        };
        const auto high_row = [&](int64_t row, Pixel* pixels) {
            first_.row(row, pixels, input_row);
            const int64_t owned = std::min(second_.input_width, last_column - second_.input_left);
            if (row < last_row) add_clamped(pixels, owned, record(tile, row), totals.clamped);
            replay(pixels, second_.input_width, activation_.slope, 0, record(tile, row));
        };
        begin(tile);
        for (int64_t m = tile.top; m < tile.bottom; ++m) {
            second_.row(m, result_.data(), high_row);
            output.store(m, tile.left, tile.width, result_.data(), scales.gains);
            add_row(totals.results, tile.width, [&](int64_t i, int p) { return result_[i].part[p]; });
            add_products(totals.products, input, PlaneGroup(result, tile.group), m, tile.left, right);
        }
        return totals;
    }

private:
    void begin(Tile tile) {
        second_.begin(tile.left, tile.width);
        first_.begin(second_.input_left, second_.input_width);
    }

    uint32_t* record(Tile tile, int64_t row) const {
        return activation_.record + (tile.group * activation_.height + row) * activation_.width + second_.input_left;
    }

    // A row is summed on its own first, which keeps rounding errors small.
    template <class Term>
    static void add_row(Pixel& total, int64_t count, Term term) {
        for (int p = 0; p < kParts; ++p) {
            Vector sum{};
            for (int64_t i = 0; i < count; ++i) sum += term(i, p);
            total.part[p] += sum;
        }
    }

    // Adds a * b over the part of the input that lies where columns [left, right) of row m do in the output.
    void add_products(Pixel& total, const PlaneGroup& a, const PlaneGroup& b, int64_t m, int64_t left, int64_t right) {
        const int64_t first = left * x_.width / y_.width, count = right * x_.width / y_.width - first;
        pair_.resize(2 * count);
        for (int64_t row = m * x_.height / y_.height; row < (m + 1) * x_.height / y_.height; ++row) {
            a.load(row, first, count, pair_.data()), b.load(row, first, count, pair_.data() + count);
            add_row(total, count, [&](int64_t i, int p) { return pair_[i].part[p] * pair_[count + i].part[p]; });
        }
    }

    const Images x_, y_;
    const Scales scales_;
    const Activation activation_;
    const Filter second_filter_;
    Resampler first_, second_;
    std::vector<Pixel> result_, pair_;
};

}  // namespace

EXPORT Status filtered_lrelu(const Threads* threads, const Images* x, const Scales* scales, const Filter* first,
                             const Activation* activation, const Filter* second, const Images* y) try {
    prefer_huge_pages(*y);
    const Tiling tiles(*y, kTileWidth, threads->count);
    threads->share(tiles.size(), 1, [&](Queue& queue) {
        Chain chain(*x, *scales, *first, *activation, *second, *y, tiles.tile_width);
        for (int64_t index; queue.take(index);) chain.forward(tiles[index]);
    });
    return kDone;
} catch (...) {
    return failure();
}

// The filters are the adjoint ones. `sums` [3, N, C] must hold zeros, and gets the gradients for the gains, the bias
// and the styles, which torch_utils/ops/_fused.py derives.
EXPORT Status filtered_lrelu_gradient(const Threads* threads, const Images* dy, const Scales* scales,
                                      const Filter* first, const Activation* activation, const Filter* second,
                                      const Images* dx, const Images* y, Real* sums) try {
    prefer_huge_pages(*dx);
    const Tiling tiles(*dx, kTileWidth, 4);  // Always the same tiles, so that the sums do not depend on the threads.
    std::vector<Totals> totals(tiles.size());
    threads->share(tiles.size(), 1, [&](Queue& queue) {
        Chain chain(*dy, *scales, *first, *activation, *second, *dx, tiles.tile_width);
        for (int64_t index; queue.take(index);) totals[index] = chain.backward(tiles[index], *y);
    });
    const int64_t planes = dx->count * dx->channels;
    for (int64_t index = 0; index < tiles.size(); ++index) {
        const int64_t group = tiles[index].group;
        const PlaneScales factors(*scales, *dx, group);
        const auto& [products, clamped, results] = totals[index];
        for (int64_t lane = 0, plane = group * kLanes; lane < kLanes && plane < planes; ++lane, ++plane) {
            const Real at_limits = clamped[lane] == 0 ? 0 : clamped[lane] * activation->clamp;  // It may be infinite.
            sums[plane] += (products[lane] - at_limits - factors.bias[lane] * results[lane]) / factors.gains[lane];
            sums[planes + plane] += results[lane];
            sums[2 * planes + plane] += products[lane] / factors.styles[lane];
        }
    }
    return kDone;
} catch (...) {
    return failure();
}
