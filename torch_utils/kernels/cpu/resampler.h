// Polyphase upsample-filter-downsample of one tile, a row at a time. Input rows are pulled on demand into a ring that
// holds one filter height, so resamplers can be chained without the image between them ever existing.
#pragma once

#include <numeric>

#include "pixel.h"

// One axis of y[m] = sum_k h[k] * u[m * down + k - pad], where u has input i at i * up and zeros elsewhere.
struct Axis {
    int64_t up, down, pad, taps;

    int64_t first_input(int64_t m) const { return floor_divide(m * down - pad + up - 1); }
    int64_t last_input(int64_t m) const { return floor_divide(m * down - pad + taps - 1); }
    int64_t tap(int64_t m, int64_t input) const { return input * up - (m * down - pad); }
    int64_t max_inputs(int64_t outputs) const { return ((outputs - 1) * down + taps - 1) / up + 1; }
    int64_t period() const { return up / std::gcd(up, down); }

private:
    int64_t floor_divide(int64_t a) const { return (a >= 0 ? a : a - up + 1) / up; }
};

// Mirrored by `Filter` in __init__.py.
struct Filter {
    const Real* taps;  // [x.taps] if separable, else [y.taps, x.taps]
    int64_t separable, correlate;
    Axis x, y;
    double gain;

    Real at(int64_t index) const { return taps[correlate ? index : (separable ? 1 : y.taps) * x.taps - 1 - index]; }
};

struct Term {
    const Pixel* source;
    Real weight;
};

// Pixels summed at once: eight accumulators cover the latency of two multiply-add units.
constexpr int kBlock = std::max(1, 8 / kParts);

// out[i * out_step] = sum of weight * source[i * step] over the terms, for i up to `count` rounded up to kBlock.
// All filtering, along either axis or both, is this loop. A non-zero kStep fixes `step` at compile time.
template <int kStep>
void sum_terms(const Term* terms, const Term* end, int64_t step, int64_t count, Pixel* out, int64_t out_step) {
    if (kStep) step = kStep;
    for (int64_t start = 0; start < count; start += kBlock) {
        Vector sums[kBlock * kParts] = {};
        for (const Term* term = terms; term != end; ++term) {
            const Pixel* source = term->source + start * step;
#pragma GCC unroll 8
            for (int i = 0; i < kBlock * kParts; ++i) sums[i] += term->weight * source[i / kParts * step].part[i % kParts];
        }
#pragma GCC unroll 8
        for (int i = 0; i < kBlock * kParts; ++i) out[(start + i / kParts) * out_step].part[i % kParts] = sums[i];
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
          output_room_(max_width + overrun(filter)),
          input_room_(filter.x.max_inputs(output_room_) + source_overrun),
          ring_pitch_((filter.separable ? output_room_ : input_room_) | 1),  // Odd: rows spread over cache sets.
          phases_(period_),
          terms_(ring_rows_ * filter.x.max_inputs(1)),
          line_(filter.separable ? input_room_ : 0),
          ring_(ring_rows_ * ring_pitch_) {}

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
    template <class Source>
    void row(int64_t m, Pixel* out, Source&& source) {
        const Axis& y = filter_.y;
        const int64_t first = std::max<int64_t>(y.first_input(m), 0), end = std::min(y.last_input(m) + 1, height_);
        for (next_row_ = std::max(next_row_, first); next_row_ < end; ++next_row_) pull(next_row_, source);

        if (filter_.separable) {
            Term* term = terms_.data();
            for (int64_t i = first; i < end; ++i) *term++ = {slot(i), Real(filter_.at(y.tap(m, i)) * filter_.gain)};
            sum_terms<1>(terms_.data(), term, 1, tile_width_, out, 1);
            return;
        }
        for (int64_t phase = 0; phase < period_; ++phase) {
            Term* term = terms_.data();
            for (int64_t i = first; i < end; ++i)
                term = add_terms(term, phase, slot(i), y.tap(m, i) * filter_.x.taps, filter_.gain);
            sum_phase(term, phase, out);
        }
    }

    int64_t input_left = 0, input_width = 0;

private:
    // Outputs `period_` apart use the same taps, on inputs `step_` apart.
    struct Phase {
        int64_t offset, first_tap, taps;
    };

    // Fetches an input row into the ring. A separable filter's horizontal pass happens on the way in.
    template <class Source>
    void pull(int64_t row, Source& source) {
        Pixel* line = filter_.separable ? line_.data() : slot(row);
        if (input_width) source(row, line + lead_);
        std::fill(line, line + lead_, Pixel{});
        std::fill(line + lead_ + input_width, line + span_, Pixel{});
        if (!filter_.separable) return;
        for (int64_t phase = 0; phase < period_; ++phase)
            sum_phase(add_terms(terms_.data(), phase, line, 0, 1), phase, slot(row));
    }

    Term* add_terms(Term* term, int64_t phase, const Pixel* line, int64_t filter_row, Real gain) const {
        const auto [offset, first_tap, taps] = phases_[phase];
        for (int64_t k = 0; k < taps; ++k)
            *term++ = {line + offset + k, filter_.at(filter_row + first_tap + k * filter_.x.up) * gain};
        return term;
    }

    void sum_phase(const Term* end, int64_t phase, Pixel* out) const {
        const auto sum = step_ == 1 ? sum_terms<1> : step_ == 2 ? sum_terms<2> : step_ == 4 ? sum_terms<4> : sum_terms<0>;
        sum(terms_.data(), end, step_, (tile_width_ - phase + period_ - 1) / period_, out + phase, period_);
    }

    Pixel* slot(int64_t row) { return ring_.data() + row % ring_rows_ * ring_pitch_; }

    const Filter filter_;
    const int64_t height_, width_, period_, step_, ring_rows_, output_room_, input_room_, ring_pitch_;
    int64_t tile_width_ = 0, next_row_ = 0;
    int64_t span_ = 0, lead_ = 0;  // Inputs that the tile reads per row, and how many of them lie left of the image.
    std::vector<Phase> phases_;
    std::vector<Term> terms_;
    std::vector<Pixel> line_, ring_;
};
