// Polyphase upsample-filter-downsample of one tile, a row at a time. Input rows are pulled on demand into a ring that
// holds one filter height, so resamplers can be chained without the image between them ever existing.
#pragma once

#include "filter.h"
#include "pixel.h"

struct Term {
    const Pixel* source;
    Real weight;
};

// Pixels summed at once: eight accumulators cover the latency of two multiply-add units.
constexpr int kBlock = std::max(1, 8 / kParts);

struct Unchanged {
    Vector operator()(Vector value) const { return value; }
};

// out[i * out_step] = then(sum of weight * source[i * step] over the terms), for i up to `count` rounded up to kBlock.
// A non-zero kStep fixes `step` at compile time.
template <int kStep, class Then>
void sum_terms(const Term* terms, const Term* end, int64_t step, int64_t count, Pixel* out, int64_t out_step,
               const Then then) {
    if (kStep) step = kStep;
    for (int64_t start = 0; start < count; start += kBlock) {
        Vector sums[kBlock * kParts] = {};
        for (const Term* term = terms; term != end; ++term) {
            const Pixel* source = term->source + start * step;
#pragma GCC unroll 8
            for (int i = 0; i < kBlock * kParts; ++i)
                sums[i] += term->weight * source[i / kParts * step].part[i % kParts];
        }
#pragma GCC unroll 8
        for (int i = 0; i < kBlock * kParts; ++i) out[(start + i / kParts) * out_step].part[i % kParts] = then(sums[i]);
    }
}

// lines[r * pitch + i] = sum over k < taps of weights[k * kRank + r] * rows[k][i], for i up to `count` and at most 8
// beyond. The rows come from the second-level cache, so each is read once for all ranks.
template <int kRank>
void sum_rows(const Pixel* const* rows, const Real* weights, int64_t taps, int64_t count, Pixel* lines, int64_t pitch) {
    constexpr int kVectors = kRank == 1 ? 8 : kRank == 4 ? 2 : 4;
    for (int64_t start = 0; start < count * kParts; start += kVectors) {
        Vector sums[kRank * kVectors] = {};
        for (int64_t k = 0; k < taps; ++k) {
            const Vector* source = reinterpret_cast<const Vector*>(rows[k]) + start;
#pragma GCC unroll 12
            for (int i = 0; i < kRank * kVectors; ++i) sums[i] += weights[k * kRank + i % kRank] * source[i / kRank];
        }
#pragma GCC unroll 12
        for (int i = 0; i < kRank * kVectors; ++i)
            reinterpret_cast<Vector*>(lines + i % kRank * pitch)[start + i / kRank] = sums[i];
    }
}

class Resampler {
public:
    // For tiles up to `max_width` outputs wide, of an input that is `height` by `width` and zero outside. The source
    // of its rows may write up to `source_overrun` pixels more than it is asked for.
    Resampler(const Filter& filter, int64_t height, int64_t width, int64_t max_width, int64_t source_overrun = 0)
        : filter_(filter),
          height_(height),
          width_(width),
          period_(filter.x.period()),
          step_(filter.x.down * period_ / filter.x.up),
          ring_rows_(filter.y.max_inputs(1)),
          // Odd, so that rows spread over cache sets.
          pitch_((filter.x.max_inputs(max_width + overrun(filter)) + std::max<int64_t>(source_overrun, 8)) | 1),
          factors_(filter),
          phases_(period_),
          terms_(std::max<int64_t>(ring_rows_, Factors::kMaxRank) * filter.x.max_inputs(1)),
          window_(ring_rows_),
          weights_(ring_rows_ * Factors::kMaxRank),
          lines_(factors_.columns.size() * pitch_),
          ring_(ring_rows_ * pitch_) {}

    // How far past the tile's width `row` may write. Whole blocks spare the inner loop a remainder.
    static int64_t overrun(const Filter& filter) { return kBlock * filter.x.period(); }

    // Starts on output columns [left, left + width). Rows must then be asked for from top to bottom.
    void begin(int64_t left, int64_t width) {
        const Axis& x = filter_.x;
        const int64_t origin = x.first_input(left);
        tile_width_ = width;
        span_ = std::max<int64_t>(0, x.last_input(left + width - 1) + 1 - origin);
        lead_ = std::clamp<int64_t>(-origin, 0, span_);
        input_left = std::max<int64_t>(origin, 0);
        input_width = std::clamp<int64_t>(width_ - input_left, 0, span_ - lead_);
        next_row_ = 0;
        for (int64_t phase = 0; phase < period_; ++phase) {
            const int64_t m = left + phase, first = x.first_input(m);
            phases_[phase] = {first - origin, x.tap(m, first), x.last_input(m) + 1 - first};
        }
    }

    // Writes output row m. source(row, pixels) must supply `input_width` pixels of an input row, from `input_left`.
    template <class Source, class Then = Unchanged>
    void row(int64_t m, Pixel* out, Source&& source, Then then = {}) {
        const Axis& y = filter_.y;
        const int64_t first = std::max<int64_t>(y.first_input(m), 0), end = std::min(y.last_input(m) + 1, height_);
        for (next_row_ = std::max(next_row_, first); next_row_ < end; ++next_row_) pull(next_row_, source);

        const int64_t rank = factors_.columns.size();
        if (rank) filter_vertically(m, first, end);
        for (int64_t phase = 0; phase < period_; ++phase) {
            Term* term = terms_.data();
            for (int64_t r = 0; r < rank; ++r) term = add_terms(term, phase, &lines_[r * pitch_], factors_.rows[r]);
            for (int64_t i = first; !rank && i < end; ++i)
                term = add_terms(term, phase, slot(i), factors_.rows[y.tap(m, i)]);
            sum_phase(term, phase, out, then);
        }
    }

    int64_t input_left = 0, input_width = 0;

private:
    // Outputs `period_` apart use the same taps, on inputs `step_` apart.
    struct Phase {
        int64_t offset, first_tap, taps;
    };

    template <class Source>
    void pull(int64_t row, Source& source) {
        Pixel* line = slot(row);
        if (input_width) source(row, line + lead_);
        std::fill(line, line + lead_, Pixel{});
        std::fill(line + lead_ + input_width, line + span_, Pixel{});
    }

    // Fills a line for each of the filter's columns, from the input rows [first, end) of output row m.
    void filter_vertically(int64_t m, int64_t first, int64_t end) {
        Real* weight = weights_.data();
        for (int64_t i = first; i < end; ++i) {
            window_[i - first] = slot(i);
            for (const auto& column : factors_.columns) *weight++ = column[filter_.y.tap(m, i)];
        }
        constexpr decltype(&sum_rows<1>) kByRank[Factors::kMaxRank] = {sum_rows<1>, sum_rows<2>, sum_rows<3>,
                                                                       sum_rows<4>};
        kByRank[factors_.columns.size() - 1](window_.data(), weights_.data(), end - first, span_, lines_.data(),
                                             pitch_);
    }

    Term* add_terms(Term* term, int64_t phase, const Pixel* line, const std::vector<Real>& filter_row) const {
        const auto [offset, first_tap, taps] = phases_[phase];
        for (int64_t k = 0; k < taps; ++k) *term++ = {line + offset + k, filter_row[first_tap + k * filter_.x.up]};
        return term;
    }

    template <class Then>
    void sum_phase(const Term* end, int64_t phase, Pixel* out, Then then) const {
        const auto sum = step_ == 1   ? sum_terms<1, Then>
                         : step_ == 2 ? sum_terms<2, Then>
                         : step_ == 4 ? sum_terms<4, Then>
                                      : sum_terms<0, Then>;
        sum(terms_.data(), end, step_, (tile_width_ - phase + period_ - 1) / period_, out + phase, period_, then);
    }

    Pixel* slot(int64_t row) { return ring_.data() + row % ring_rows_ * pitch_; }

    const Filter filter_;
    const int64_t height_, width_, period_, step_, ring_rows_, pitch_;
    const Factors factors_;
    int64_t tile_width_ = 0, next_row_ = 0;
    int64_t span_ = 0, lead_ = 0;  // Inputs that the tile reads per row, and how many of them lie left of the image.
    std::vector<Phase> phases_;
    std::vector<Term> terms_;
    std::vector<const Pixel*> window_;
    std::vector<Real> weights_;
    std::vector<Pixel> lines_, ring_;
};
