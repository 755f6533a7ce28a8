// Resamplers for StyleGAN3's filters, which are symmetric and have six taps for each unit of their factor. Mirrored
// taps share a product, which halves the multiplications, and the loops have fixed lengths. They work like `Resampler`,
// but make several rows at a time, so that a row in the second-level cache is read less often.
#pragma once

#include "resampler.h"

// Whether the filter only resamples by these factors, and its terms are symmetric and of the usual length.
inline bool is_symmetric(const Filter& filter, const Factors& factors, int64_t up, int64_t down) {
    const auto fits = [&](const Axis& axis) {
        return axis.up == up && axis.down == down && axis.taps == 6 * up * down;
    };
    const auto are_mirrored = [](const std::vector<std::vector<Real>>& terms) {
        return std::all_of(terms.begin(), terms.end(),
                           [](const auto& taps) { return std::equal(taps.begin(), taps.end(), taps.rbegin()); });
    };
    return fits(filter.x) && fits(filter.y) && !factors.columns.empty() && are_mirrored(factors.columns) &&
           are_mirrored(factors.rows);
}

// Brings pixels of a tensor into the cache, one at a time while a filter keeps the core busy. Hardware prefetchers lose
// a stream that takes one cache line from each pixel, and a burst of requests would make the core wait.
struct Fetcher {
    INLINE void fetch() {
        __builtin_prefetch(next, 0, 2), __builtin_prefetch(next + kLanes - 1, 0, 2);
        next += step;
    }

    const Stored* next;
    int64_t step;
};

// For a separable filter. Six inputs make a group of kUp outputs.
template <int kUp>
class Upsampler {
public:
    Upsampler(const Filter& filter, int64_t height, int64_t width, int64_t max_width)
        : filter_(filter),
          height_(height),
          width_(width),
          pitch_(filter.x.max_inputs(max_width + kUp) | 1),
          ring_(kRingRows * pitch_),
          lines_(kGroups * kUp * pitch_) {
        const Factors factors(filter);
        vertical_ = Taps(factors.columns[0]), horizontal_ = Taps(factors.rows[0]);
    }

    // How far before and past the tile `row` may write.
    static int64_t overrun(const Filter&) { return kUp; }

    void begin(Tile tile) {
        span_ = Span(filter_.x, tile.left, tile.width, width_);
        skipped_ = place_in_group(filter_.x, tile.left);
        next_row_ = first_group_ = kNone;
    }

    const Span& span() const { return span_; }

    // Writes output row m. then(pixel, i) may change each pixel before it is stored as out[i].
    template <class Source, class Then>
    void row(int64_t m, Pixel* out, Source&& source, Then& then) {
        const int64_t group = filter_.y.first_input(m);
        if (group >= first_group_ + kGroups) filter_vertically(group, source);
        const Pixel* line = &lines_[((group - first_group_) * kUp + place_in_group(filter_.y, m)) * pitch_];
        filter_horizontally(line, span_.length - 5, -skipped_, horizontal_, out, then, ahead);
    }

    Fetcher ahead{};  // While a row is made, this takes a step for every kUp inputs.

private:
    static constexpr int kGroups = 4 / kUp, kRingRows = 5 + kGroups;
    static constexpr int64_t kNone = INT32_MIN;

    // An output and its mirror image in the group are the sum and the difference of an even and an odd part.
    struct Halves {
        INLINE Vector operator[](int i) const {
            return i < kUp / 2 ? even[i] - odd[i] : even[kUp - 1 - i] + odd[kUp - 1 - i];
        }

        Vector even[kUp / 2], odd[kUp / 2];
    };

    struct Taps {
        Taps() = default;

        explicit Taps(const std::vector<Real>& taps) {
            for (int i = 0; i < kUp / 2; ++i)
                for (int k = 0; k < 3; ++k) {
                    const Real tap = taps[i + k * kUp], mirrored = taps[i + (5 - k) * kUp];
                    even[i][k] = Vector{} + (tap + mirrored) / 2, odd[i][k] = Vector{} + (tap - mirrored) / 2;
                }
        }

        template <class Get>
        INLINE Halves apply(Get get) const {
            Halves result;
            UNROLL for (int k = 0; k < 3; ++k) {
                const Vector a = get(k), b = get(5 - k), sum = a + b, difference = a - b;
                UNROLL for (int i = 0; i < kUp / 2; ++i) {
                    result.even[i] = k ? result.even[i] + even[i][k] * sum : even[i][k] * sum;
                    result.odd[i] = k ? result.odd[i] + odd[i][k] * difference : odd[i][k] * difference;
                }
            }
            return result;
        }

        Vector even[kUp / 2][3], odd[kUp / 2][3];
    };

    static int64_t place_in_group(const Axis& axis, int64_t m) { return kUp - 1 - axis.tap(m, axis.first_input(m)); }

    template <class Source>
    void filter_vertically(int64_t group, Source& source) {
        const auto slot = [&](int64_t row) { return &ring_[(row - kNone) % kRingRows * pitch_]; };
        for (next_row_ = std::max(next_row_, group); next_row_ < group + kRingRows; ++next_row_)
            span_.fill(slot(next_row_), next_row_, height_, source);
        first_group_ = group;
        const Vector* rows[kRingRows];
        for (int i = 0; i < kRingRows; ++i) rows[i] = slot(group + i)->part;
        const Taps taps = vertical_;
        Vector* const lines = lines_[0].part;
        const int64_t pitch = pitch_ * kParts, count = span_.length * kParts;
        for (int64_t x = 0; x < count; ++x) {
            Vector inputs[kRingRows];
            UNROLL for (int i = 0; i < kRingRows; ++i) inputs[i] = rows[i][x];
            UNROLL for (int g = 0; g < kGroups; ++g) {
                const Halves halves = taps.apply([&](int k) INLINE_LAMBDA { return inputs[g + k]; });
                UNROLL for (int i = 0; i < kUp; ++i) lines[(g * kUp + i) * pitch + x] = halves[i];
            }
        }
    }

    template <class Then>
    __attribute__((noinline)) static void filter_horizontally(const Pixel* line, int64_t groups, int64_t start,
                                                              const Taps& given, Pixel* out, Then& result,
                                                              Fetcher ahead) {
        const Taps taps = given;  // Copies stay in registers, since no store can reach them.
        Then then = result;
        for (const Pixel* const end = line + groups; line < end; ++line, start += kUp) {
            if ((start & (kUp - 1) * kUp) == 0) ahead.fetch();
            UNROLL for (int p = 0; p < kParts; ++p) {
                const Halves halves = taps.apply([&](int k) INLINE_LAMBDA { return line[k].part[p]; });
                UNROLL for (int i = 0; i < kUp; ++i) out[start + i].part[p] = then(halves[i], start + i, p);
            }
        }
        result = then;
    }

    const Filter filter_;
    const int64_t height_, width_, pitch_;
    Taps vertical_, horizontal_;
    Span span_;
    int64_t skipped_ = 0, next_row_ = 0, first_group_ = 0;
    std::vector<Pixel> ring_, lines_;
};

// For a sum of separable filters. Rows are narrowed first, and then only wait in the ring at their final width.
template <int kDown>
class Downsampler {
public:
    Downsampler(const Filter& filter, int64_t height, int64_t width, int64_t max_width, int64_t source_overrun)
        : filter_(filter),
          factors_(filter),
          height_(height),
          width_(width),
          rank_(factors_.columns.size()),
          margin_(source_overrun),
          pitch_((max_width + kAtOnce) | 1),
          line_(filter.x.max_inputs(max_width + kAtOnce) + 2 * margin_),
          ring_(kRingRows * (rank_ * pitch_ | 1)),
          results_(kAtOnce * pitch_) {}

    void begin(Tile tile) {
        tile_ = tile;
        span_ = Span(filter_.x, tile.left, tile.width, width_);
        next_row_ = filter_.y.first_input(tile.top);
    }

    const Span& span() const { return span_; }

    // Output row m. Every row of the tile must be asked for in turn.
    template <class Source>
    const Pixel* row(int64_t m, Source&& source) {
        const int64_t index = (m - tile_.top) % kAtOnce;
        if (index == 0) {
            const int64_t last = filter_.y.last_input(std::min(m + kAtOnce, tile_.bottom) - 1);
            for (; next_row_ <= last; ++next_row_) {
                span_.fill(&line_[margin_], next_row_, height_, source);
                (rank_ == 1   ? filter_horizontally<1>
                 : rank_ == 2 ? filter_horizontally<2>
                 : rank_ == 3 ? filter_horizontally<3>
                              : filter_horizontally<4>)(&line_[margin_], factors_, tile_.width, slot(next_row_), ahead);
            }
            filter_vertically(filter_.y.first_input(m));
        }
        return &results_[index * pitch_];
    }

    Fetcher ahead{};  // While a row of the source is narrowed, this takes a step for every kDown outputs.

private:
    static constexpr int kAtOnce = 4, kTaps = 6 * kDown, kRingRows = (kAtOnce - 1) * kDown + kTaps;

    // A narrowed row, as [column][part][term of the filter].
    Vector* slot(int64_t row) { return ring_[(row - INT32_MIN) % kRingRows * (rank_ * pitch_ | 1)].part; }

    // Adds kCount outputs of kRank filters to `sums`. In this order of taps, each input is needed again at once.
    template <int kRank, int kCount, class Tap, class Get>
    INLINE static void add_outputs(Tap tap, Get get, Vector (&sums)[kRank][kCount]) {
        UNROLL for (int step = 0; step < kTaps / 2; ++step) {
            const int k = step / 3 + step % 3 * kDown;
            UNROLL for (int i = 0; i < kCount; ++i) {
                const Vector pair = get(i * kDown + k) + get(i * kDown + kTaps - 1 - k);
                UNROLL for (int r = 0; r < kRank; ++r) sums[r][i] += tap(r, k) * pair;
            }
        }
    }

    template <int kRank>
    static void filter_horizontally(const Pixel* line, const Factors& factors, int64_t width, Vector* out,
                                    Fetcher ahead) {
        constexpr int kCount = kRank == 1 ? 4 : 2;
        Vector taps[kRank][kTaps / 2];
        for (int r = 0; r < kRank; ++r)
            for (int k = 0; k < kTaps / 2; ++k) taps[r][k] = Vector{} + factors.rows[r][k];
        for (int64_t x = 0; x < width; x += kCount, line += kCount * kDown) {
            UNROLL for (int i = 0; i < kCount; ++i)
                if ((x + i) % kDown == 0) ahead.fetch();
#pragma GCC unroll 1
            for (int p = 0; p < kParts; ++p) {
                Vector sums[kRank][kCount] = {};
                add_outputs([&](int r, int k) INLINE_LAMBDA { return taps[r][k]; },
                            [&](int i) INLINE_LAMBDA { return line[i].part[p]; }, sums);
                UNROLL for (int r = 0; r < kRank; ++r)
                    UNROLL for (int i = 0; i < kCount; ++i) out[((x + i) * kParts + p) * kRank + r] = sums[r][i];
            }
        }
    }

    __attribute__((noinline)) void filter_vertically(int64_t first) {
        Vector* const results = results_[0].part;
        const int64_t pitch = pitch_ * kParts, count = tile_.width * kParts;
        const int64_t rank = rank_;
        const Vector* rows[kRingRows];
        for (int i = 0; i < kRingRows; ++i) rows[i] = slot(first + i);
        Real taps[Factors::kMaxRank][kTaps / 2];
        for (int64_t r = 0; r < rank; ++r) std::copy_n(factors_.columns[r].begin(), kTaps / 2, taps[r]);
        for (int64_t x = 0, at = 0; x < count; ++x) {
            Vector sums[1][kAtOnce] = {};
#pragma GCC unroll 1
            for (int64_t r = 0; r < rank; ++r, ++at) {
                add_outputs([&](int, int k) INLINE_LAMBDA { return taps[r][k]; },
                            [&](int i) INLINE_LAMBDA { return rows[i][at]; }, sums);
            }
            UNROLL for (int i = 0; i < kAtOnce; ++i) results[i * pitch + x] = sums[0][i];
        }
    }

    const Filter filter_;
    const Factors factors_;
    const int64_t height_, width_, rank_, margin_, pitch_;
    Tile tile_{};
    Span span_;
    int64_t next_row_ = 0;
    std::vector<Pixel> line_, ring_, results_;
};
