// Polyphase upsample-filter-downsample of one tile, a row at a time. Input rows are pulled on demand into a ring that
// holds one filter height, so resamplers can be chained without the image between them ever existing.
#pragma once

#include "filter.h"
#include "tiles.h"

// The inputs that a tile reads of each row. `width` of them lie in the image, from column `left`, after `lead` zeros.
struct Span {
    Span() = default;

    Span(const Axis& axis, int64_t first_output, int64_t outputs, int64_t image_width) {
        const int64_t origin = axis.first_input(first_output);
        length = std::max<int64_t>(0, axis.last_input(first_output + outputs - 1) + 1 - origin);
        lead = std::clamp<int64_t>(-origin, 0, length);
        left = std::max<int64_t>(origin, 0);
        width = std::clamp<int64_t>(image_width - left, 0, length - lead);
    }

    // source(row, pixels) supplies those in the image.
    template <class Source>
    void fill(Pixel* line, int64_t row, int64_t height, Source& source) const {
        const int64_t inside = row >= 0 && row < height ? width : 0;
        if (inside) source(row, line + lead);
        std::fill(line, line + lead, Pixel{});
        std::fill(line + lead + inside, line + length, Pixel{});
    }

    int64_t length = 0, lead = 0, left = 0, width = 0;
};

struct Term {
    const Pixel* source;
    Real weight;
};

// Pixels summed at once: eight accumulators cover the latency of two multiply-add units.
constexpr int kBlock = std::max(1, 8 / kParts);

// out[i * out_step] = the sum of weight * source[i * step] over the terms, for i up to `count` rounded up to kBlock.
// A non-zero kStep fixes `step` at compile time.
template <int kStep>
void sum_terms(const Term* terms, const Term* end, int64_t step, int64_t count, Pixel* out, int64_t out_step) {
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
        for (int i = 0; i < kBlock * kParts; ++i) out[(start + i / kParts) * out_step].part[i % kParts] = sums[i];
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
          ring_(ring_rows_ * pitch_),
          result_(max_width + overrun(filter)) {}

    // How far past the tile's width `row` may write. Whole blocks spare the inner loop a remainder.
    static int64_t overrun(const Filter& filter) { return kBlock * filter.x.period(); }

    // Starts on a tile's columns. Rows must then be asked for from top to bottom.
    void begin(Tile tile) {
        const Axis& x = filter_.x;
        const int64_t origin = x.first_input(tile.left);
        tile_width_ = tile.width;
        span_ = Span(x, tile.left, tile.width, width_);
        next_row_ = 0;
        for (int64_t phase = 0; phase < period_; ++phase) {
            const int64_t m = tile.left + phase, first = x.first_input(m);
            phases_[phase] = {first - origin, x.tap(m, first), x.last_input(m) + 1 - first};
        }
    }

    const Span& span() const { return span_; }

    // Output row m. source(row, pixels) must supply the part of an input row that `span` names.
    template <class Source>
    const Pixel* row(int64_t m, Source&& source) {
        write_row(m, result_.data(), source);
        return result_.data();
    }

    // The same row, with each part p of pixel i written to out[i] as then(value, i, p).
    template <class Source, class Then>
    void row(int64_t m, Pixel* out, Source&& source, Then& then) {
        write_row(m, out, source);
        for (int64_t i = 0; i < tile_width_; ++i)
            UNROLL for (int p = 0; p < kParts; ++p) out[i].part[p] = then(out[i].part[p], i, p);
    }

private:
    // Outputs `period_` apart use the same taps, on inputs `step_` apart.
    struct Phase {
        int64_t offset, first_tap, taps;
    };

    template <class Source>
    void write_row(int64_t m, Pixel* out, Source& source) {
        const Axis& y = filter_.y;
        const int64_t first = std::max<int64_t>(y.first_input(m), 0), end = std::min(y.last_input(m) + 1, height_);
        for (next_row_ = std::max(next_row_, first); next_row_ < end; ++next_row_)
            span_.fill(slot(next_row_), next_row_, height_, source);

        const int64_t rank = factors_.columns.size();
        if (rank) filter_vertically(m, first, end);
        for (int64_t phase = 0; phase < period_; ++phase) {
            Term* term = terms_.data();
            for (int64_t r = 0; r < rank; ++r) term = add_terms(term, phase, &lines_[r * pitch_], factors_.rows[r]);
            for (int64_t i = first; !rank && i < end; ++i)
                term = add_terms(term, phase, slot(i), factors_.rows[y.tap(m, i)]);
            sum_phase(term, phase, out);
        }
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
        kByRank[factors_.columns.size() - 1](window_.data(), weights_.data(), end - first, span_.length, lines_.data(),
                                             pitch_);
    }

    Term* add_terms(Term* term, int64_t phase, const Pixel* line, const std::vector<Real>& filter_row) const {
        const auto [offset, first_tap, taps] = phases_[phase];
        for (int64_t k = 0; k < taps; ++k) *term++ = {line + offset + k, filter_row[first_tap + k * filter_.x.up]};
        return term;
    }

    void sum_phase(const Term* end, int64_t phase, Pixel* out) const {
        const auto sum = step_ == 1   ? sum_terms<1>
                         : step_ == 2 ? sum_terms<2>
                         : step_ == 4 ? sum_terms<4>
                                      : sum_terms<0>;
        sum(terms_.data(), end, step_, (tile_width_ - phase + period_ - 1) / period_, out + phase, period_);
    }

    Pixel* slot(int64_t row) { return ring_.data() + row % ring_rows_ * pitch_; }

    const Filter filter_;
    const int64_t height_, width_, period_, step_, ring_rows_, pitch_;
    const Factors factors_;
    int64_t tile_width_ = 0, next_row_ = 0;
    Span span_;
    std::vector<Phase> phases_;
    std::vector<Term> terms_;
    std::vector<const Pixel*> window_;
    std::vector<Real> weights_;
    std::vector<Pixel> lines_, ring_, result_;
};
