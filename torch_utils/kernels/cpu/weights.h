// Transforms a convolution's weights. Nothing is kept between calls, since a weight can be edited without a trace.
#pragma once

#include <cmath>

#include "patches.h"
#include "product.h"

// Fills `taps`, as [input][tap][output], from this many input and output channels, and the rest with zeros.
template <int kTaps, int kTapArea = kTaps * kTaps>
void gather_taps(const Weights& weight, int64_t input, int64_t inputs, int64_t output, int64_t outputs, Panel* taps) {
    const bool is_flipped = kTaps > 1 && weight.column_stride == -1 && weight.row_stride == -kTaps;
    const bool is_dense = kTaps == 1 || is_flipped || (weight.column_stride == 1 && weight.row_stride == kTaps);
    if (inputs >= kLanes && outputs >= kPanelLanes && is_dense && weight.channel_stride == kTapArea) {
        for (int v = 0; v < kPanelVectors; ++v)
            for (int i = 0; i < kLanes * kTapArea; i += kVectorLanes) {
                Vector square[kVectorLanes];
                UNROLL for (int lane = 0; lane < kVectorLanes; ++lane) {
                    const Real* const source =
                        &weight.at(output + v * kVectorLanes + lane, input, 0, 0) + i - is_flipped * (kTapArea - 1);
                    __builtin_prefetch(source + kLanes * kTapArea * (kTaps == 1 ? 4 : 1));
                    square[lane] = load(source);
                }
                transpose(square);
                UNROLL for (int lane = 0; lane < kVectorLanes; ++lane) taps[i + lane].part[v] = square[lane];
            }
        for (int k = 0; is_flipped && k < kLanes; ++k) std::reverse(taps + k * kTapArea, taps + (k + 1) * kTapArea);
        return;
    }
    if (inputs < kLanes || outputs < kPanelLanes) std::memset(taps, 0, kLanes * kTapArea * sizeof(Panel));
    for (int64_t k = 0; k < inputs; ++k)
        for (int64_t lane = 0; lane < std::min<int64_t>(outputs, kPanelLanes); ++lane)
            UNROLL for (int tap = 0; tap < kTapArea; ++tap)
                taps[k * kTapArea + tap][lane] = weight.at(output + lane, input + k, tap / kTaps, tap % kTaps);
}

// A power of two near the largest magnitude among one output channel's 1x1 weights, or 0 if all of them vanish.
inline Real row_size(const Weights& weight, int64_t output) {
    const Real* const row = &weight.at(output, 0, 0, 0);
    const int64_t dense = weight.channel_stride == 1 ? weight.channels / kVectorLanes * kVectorLanes : 0;
    Vector peaks{};
    for (int64_t i = 0; i < dense; i += kVectorLanes) {
        const Vector value = magnitude(load(row + i));
        peaks = value > peaks ? value : peaks;
    }
    Real peak = 0;
    for (int lane = 0; lane < kVectorLanes; ++lane) peak = std::max(peak, Real(peaks[lane]));
    for (int64_t i = dense; i < weight.channels; ++i) peak = std::max(peak, std::abs(row[i * weight.channel_stride]));
    return std::isnormal(peak) ? std::ldexp(Real(1), std::ilogb(peak)) : 0;
}

// Writes one panel of transformed weights for the input channels [first, last), as [point][input channel].
// A scheme that splits the channels adds up the weights of different output channels, so a small row would drown in the
// rounding errors of a large one. Each row is therefore divided by its size, which the call for the first
// channels stores in `row_sizes`.
template <class Scheme>
__attribute__((noinline)) void spread_weights(const Weights weight, Channels<Scheme::kSplit> inputs,
                                              Channels<Scheme::kSplit> outputs, int64_t panel, int64_t first,
                                              int64_t last, Panel* result, int64_t point_pitch, Real* row_sizes) {
    constexpr int kTaps = Scheme::kTaps, kSplit = Scheme::kSplit, kTapArea = kTaps * kTaps;
    constexpr int kSide = kTaps * kSplit * kSplit, kRanges = kSplit * kSplit;
    const int64_t pitch = point_pitch * kPanelVectors;
    Panel factors[kRanges] = {};
    for (int out = 0; kSplit > 1 && out < kRanges; ++out)
        for (int64_t lane = 0; lane < kPanelLanes; ++lane) {
            const int64_t offset = panel * kPanelLanes + lane, output = out * outputs.length + offset;
            if (offset >= outputs.length || output >= outputs.total) break;
            if (first == 0) row_sizes[output] = row_size(weight, output);
            if (row_sizes[output]) factors[out][lane] = 1 / row_sizes[output];
        }
    // The taps of a few input channels, moved so that the output channels lie in the lanes.
    Panel taps[kRanges][kRanges][kLanes * kTapArea];
    for (int64_t start = first; start < last; start += kLanes) {
        const int64_t count = std::min<int64_t>(kLanes, last - start);
        for (int in = 0; in < kRanges; ++in)
            for (int out = 0; out < kRanges; ++out) {
                const int64_t input = in * inputs.length + start, output = out * outputs.length + panel * kPanelLanes;
                gather_taps<kTaps>(weight, input, std::min(count, inputs.total - input), output,
                                   std::min(outputs.length - panel * kPanelLanes, outputs.total - output),
                                   taps[in][out]);
            }
        for (int64_t k = 0; k < count; ++k)
            for (int v = 0; v < kPanelVectors; ++v) {
                Vector* target = &result[start - first + k].part[v];
                along_both_axes<kSide, Scheme::kWeightPoints, Scheme::spread_w>(
                    [&](int row, int column) INLINE_LAMBDA {
                        const int in = row / kSplit % kSplit * kSplit + column / kSplit % kSplit;
                        const int out = row % kSplit * kSplit + column % kSplit;
                        const Panel& tap = taps[in][out][k * kTapArea + row / kRanges * kTaps + column / kRanges];
                        return kSplit > 1 ? tap.part[v] * factors[out].part[v] : tap.part[v];
                    },
                    [&](int, int, Vector value) INLINE_LAMBDA { *target = value, target += pitch; });
            }
    }
}
