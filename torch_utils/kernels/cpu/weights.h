// Transforms a convolution's weights. Nothing is kept between calls, since a weight can be edited without a trace.
#pragma once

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

// Writes one panel of transformed weights, as [point][input channel].
template <class Scheme>
__attribute__((noinline)) void spread_weights(const Weights weight, Channels<Scheme::kSplit> inputs,
                                              Channels<Scheme::kSplit> outputs, int64_t panel, Panel* result,
                                              int64_t point_pitch) {
    constexpr int kTaps = Scheme::kTaps, kSplit = Scheme::kSplit, kTapArea = kTaps * kTaps;
    constexpr int kSide = kTaps * kSplit * kSplit, kRanges = kSplit * kSplit;
    const int64_t pitch = point_pitch * kPanelVectors;
    // The taps of a few input channels, moved so that the output channels lie in the lanes.
    Panel taps[kRanges][kRanges][kLanes * kTapArea];
    for (int64_t start = 0; start < inputs.length; start += kLanes) {
        const int64_t count = std::min<int64_t>(kLanes, inputs.length - start);
        for (int in = 0; in < kRanges; ++in)
            for (int out = 0; out < kRanges; ++out) {
                const int64_t input = in * inputs.length + start, output = out * outputs.length + panel * kPanelLanes;
                gather_taps<kTaps>(weight, input, std::min(count, inputs.total - input), output,
                                   std::min(outputs.length - panel * kPanelLanes, outputs.total - output),
                                   taps[in][out]);
            }
        for (int64_t k = 0; k < count; ++k)
            for (int v = 0; v < kPanelVectors; ++v) {
                Vector* target = &result[start + k].part[v];
                along_both_axes<kSide, Scheme::kWeightPoints, Scheme::spread_w>(
                    [&](int row, int column) INLINE_LAMBDA {
                        const int in = row / kSplit % kSplit * kSplit + column / kSplit % kSplit;
                        const int out = row % kSplit * kSplit + column % kSplit;
                        return taps[in][out][k * kTapArea + row / kRanges * kTaps + column / kRanges].part[v];
                    },
                    [&](int, int, Vector value) INLINE_LAMBDA { *target = value, target += pitch; });
            }
    }
}
