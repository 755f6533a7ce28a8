// y = styles * second(activation(first(x * gains + bias))). The resamplers are chained, so that the high-rate image
// stays in the cache.
// The gradient is the same chain with the adjoint resamplers exchanged, and the activation replayed from its record.
#include "filtered_lrelu.h"

#include <functional>

#include "record.h"
#include "symmetric.h"

namespace {

// Output pixels. The fastest width on a Zen 3: narrower tiles lose more to the filters' halo than they gain in cache.
constexpr int64_t kTileWidth = 96;

// The gains, bias and styles of 16 planes.
struct PlaneScales {
    PlaneScales(const Scales& scales, const Images& x, int64_t group) {
        const int64_t planes = x.count * x.channels;
        UNROLL for (int p = 0; p < kParts; ++p) {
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
template <class First, class Second>
class Chain {
public:
    Chain(const Images& x, const Scales& scales, const Filter& first, const Activation& activation,
          const Filter& second, const Images& y, int64_t tile_width)
        : x_(x),
          y_(y),
          scales_(scales),
          activation_(activation),
          first_filter_(first),
          second_filter_(second),
          first_(first, x.height, x.width, second.x.max_inputs(tile_width)),
          second_(second, activation.height, activation.width, tile_width, First::overrun(first)),
          all_words_(second.x.max_inputs(tile_width) + 2 * First::overrun(first)),
          words_(all_words_.data() + First::overrun(first)) {}

    void forward(Tile tile) {
        const PlaneScales scales(scales_, x_, tile.group);
        const PlaneGroup input(x_, tile.group, kIsGeneral), output(y_, tile.group, kIsGeneral);
        const auto input_row = [&](int64_t row, Pixel* pixels) {
            input.load(row, first_.span().left, first_.span().width, pixels, scales.gains, scales.bias);
        };
        const auto high_row = [&](int64_t row, Pixel* pixels) {
            aim_fetchers(tile, row, input, output);
            if (!activation_.record) return activate<false>(row, pixels, input_row);
            if (activation_.replay) return replay(tile, row, pixels, input_row, activation_.clamp, [] {});
            std::fill(all_words_.begin(), all_words_.end(), 0);
            activate<true>(row, pixels, input_row);
            // Tiles overlap by the second filter's halo; neighbours store the same word there.
            uint32_t* const target = record(tile, row);
            for (int64_t i = 0, count = second_.span().width; i < count; ++i)
                __atomic_store_n(target + i, words_[i], __ATOMIC_RELAXED);
        };
        begin(tile);
        for (int64_t m = tile.top; m < tile.bottom; ++m)
            output.store(m, tile.left, tile.width, second_.row(m, high_row), scales.styles);
    }

    // Here x is the gradient of the forward pass's `result`.
    Totals backward(Tile tile, const Images& result) {
        const PlaneScales scales(scales_, x_, tile.group);
        const PlaneGroup input(x_, tile.group, kIsGeneral), output(y_, tile.group, kIsGeneral),
            kept(result, tile.group);
        // Tiles overlap by the second filter's halo. It belongs to the later tile, if there is one.
        const int64_t right = tile.left + tile.width;
        const int64_t last_row = tile.bottom < y_.height ? second_filter_.y.first_input(tile.bottom) : INT64_MAX;
        const int64_t last_column = right < y_.width ? second_filter_.x.first_input(right) : INT64_MAX;
        Totals totals{};
        const auto input_row = [&](int64_t row, Pixel* pixels) {
            input.load(row, first_.span().left, first_.span().width, pixels, scales.styles);
        };
        const auto high_row = [&](int64_t row, Pixel* pixels) {
            aim_fetchers(tile, row, input, output);
            replay(tile, row, pixels, input_row, 0, [&] {
                const int64_t owned = std::min(second_.span().width, last_column - second_.span().left);
                if (row < last_row) add_clamped(pixels, owned, words_, totals.clamped);
            });
        };
        begin(tile);
        for (int64_t m = tile.top; m < tile.bottom; ++m) {
            const Pixel* const pixels = second_.row(m, high_row);
            output.store(m, tile.left, tile.width, pixels, scales.gains);
            add_row(totals.results, tile.width, [&](int64_t i, int p) { return pixels[i].part[p]; });
            add_products(totals.products, input, kept, m, tile.left, right);
        }
        return totals;
    }

private:
    static constexpr bool kIsGeneral = std::is_same_v<First, Resampler>;

    void begin(Tile tile) {
        second_.begin(tile);
        first_.begin(Tile{tile.group, 0, 0, second_.span().left, second_.span().width});
    }

    // At the rows that are read and written soon after this one of the high rate is made. Several rows of the high rate
    // belong to each of those, and take turns with its pixels.
    void aim_fetchers(Tile tile, int64_t row, const PlaneGroup& input, const PlaneGroup& output) {
        if constexpr (!kIsGeneral) {
            const int64_t up = first_filter_.x.up, down = second_filter_.x.down;
            const int64_t m = std::max<int64_t>(row - second_filter_.y.last_input(0) + down - 1, 0) / down;
            const int64_t input_row = first_filter_.y.last_input(row) + 2;
            first_.ahead = {input.at(input_row, first_.span().left + row % up), up * x_.column_stride};
            second_.ahead = {output.at(m, tile.left + row % down), down * y_.column_stride};
        }
    }

    template <bool kRecords, class Source>
    void activate(int64_t row, Pixel* pixels, Source& source) {
        Rectifier<kRecords, !kIsGeneral> rectifier{Real(activation_.slope), words_};
        first_.row(row, pixels, source, rectifier);
        if (rectifier.reached(activation_.clamp)) clamp_row(pixels, second_.span().width, activation_.clamp, words_);
    }

    // If some samples of the row were clamped, `on_clamped` is called while `pixels` holds the row before its
    // activation.
    template <class Source, class Callback>
    void replay(Tile tile, int64_t row, Pixel* pixels, Source& source, Real clamp, Callback on_clamped) {
        const int64_t count = second_.span().width;
        const uint32_t* const words = record(tile, row);
        for (int64_t i = 0; i < count; i += kCacheLine / sizeof *words)
            __builtin_prefetch(words + activation_.width + i);
        std::copy_n(words, count, words_);
        const bool has_clamped = std::accumulate(words, words + count, 0u, std::bit_or<>()) & kClampedBits;
        Replayer replayer{has_clamped ? 1 : Real(activation_.slope), words_};
        first_.row(row, pixels, source, replayer);
        if (!has_clamped) return;
        on_clamped();
        replay_row(pixels, count, activation_.slope, clamp, words_);
    }

    uint32_t* record(Tile tile, int64_t row) const {
        return activation_.record + (tile.group * activation_.height + row) * activation_.width + second_.span().left;
    }

    // A row is summed on its own first, which keeps rounding errors small.
    template <class Term>
    static void add_row(Pixel& total, int64_t count, Term term) {
        UNROLL for (int p = 0; p < kParts; ++p) {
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
    const Filter first_filter_, second_filter_;
    First first_;
    Second second_;
    std::vector<Pixel> pair_;
    std::vector<uint32_t> all_words_;
    uint32_t* const words_;  // One row of the record, with room on both sides for the upsampler's overrun.
};

// Makes the fastest kind of chain for these filters, and calls work(chain).
template <class Work>
void with_chain(const Images& x, const Scales& scales, const Filter& first, const Activation& activation,
                const Filter& second, const Images& y, int64_t tile_width, Work work) {
    const Factors up(first), down(second);
    const auto is_usual = [&](int64_t up_factor, int64_t down_factor) {
        return activation.slope <= 1 && up.columns.size() == 1 && is_symmetric(first, up, up_factor, 1) &&
               is_symmetric(second, down, 1, down_factor);
    };
    if (is_usual(2, 2))
        work(Chain<Upsampler<2>, Downsampler<2>>(x, scales, first, activation, second, y, tile_width));
    else if (is_usual(4, 2))
        work(Chain<Upsampler<4>, Downsampler<2>>(x, scales, first, activation, second, y, tile_width));
    else if (is_usual(2, 4))
        work(Chain<Upsampler<2>, Downsampler<4>>(x, scales, first, activation, second, y, tile_width));
    else
        work(Chain<Resampler, Resampler>(x, scales, first, activation, second, y, tile_width));
}

}  // namespace

EXPORT Status filtered_lrelu(const Threads* threads, const Images* x, const Scales* scales, const Filter* first,
                             const Activation* activation, const Filter* second, const Images* y) try {
    prefer_huge_pages(*y);
    const Tiling tiles(*y, kTileWidth, threads->count);
    threads->share(tiles.size(), 1, [&](Queue& queue) {
        with_chain(*x, *scales, *first, *activation, *second, *y, tiles.tile_width, [&](auto&& chain) {
            for (int64_t index; queue.take(index);) chain.forward(tiles[index]);
        });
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
        with_chain(*dy, *scales, *first, *activation, *second, *dx, tiles.tile_width, [&](auto&& chain) {
            for (int64_t index; queue.take(index);) totals[index] = chain.backward(tiles[index], *y);
        });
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
