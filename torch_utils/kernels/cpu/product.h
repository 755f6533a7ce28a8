// The inner loop of a matrix product: a few rows by 16 columns, held in registers.
#pragma once

#include "vector.h"

// Twelve sums fill AVX2's sixteen registers, and hide the latency of wider and narrower units too.
constexpr int kRows = kParts == 1 ? 12 : 6;

// c[row] = sum over k < depth of a[row * row_step + k * depth_step] * b[k * b_step], on top of `c` if kAdds.
template <bool kAdds>
inline void multiply(const Real* a, int64_t row_step, int64_t depth_step, const Pixel* b, int64_t b_step, int64_t depth,
                     Pixel* c) {
    Vector sums[kRows * kParts] = {};
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, a += depth_step, b += b_step) {
#pragma GCC unroll 48
        for (int i = 0; i < kRows * kParts; ++i) sums[i] += a[i / kParts * row_step] * b->part[i % kParts];
    }
#pragma GCC unroll 48
    for (int i = 0; i < kRows * kParts; ++i) {
        Vector& target = c[i / kParts].part[i % kParts];
        target = kAdds ? target + sums[i] : sums[i];
    }
}
