// The inner loop of a matrix product: a few rows by a few vectors of columns, held in registers.
#pragma once

#include <array>
#include <utility>

#include "vector.h"

// The sums fill twelve of the sixteen registers of AVX2 and SSE2, and 24 of the 32 that AVX-512 and NEON have.
constexpr int kRows = VECTOR_BYTES == 64 ? 12 : 6;
#if defined(__aarch64__)
constexpr int kPanelVectors = 4;
#else
constexpr int kPanelVectors = 2;
#endif
constexpr int kPanelLanes = kPanelVectors * kVectorLanes;

// AVX-512 uses up its operands faster than a hardware prefetcher brings them. Both lie in the order in which they are
// needed, so the inner loop fetches them this many terms ahead. With narrower vectors, that gains nothing.
constexpr int kTermsAhead = VECTOR_BYTES == 64 ? 16 : 0;

// The columns that the inner loop makes at once.
struct Panel {
    Vector part[kPanelVectors];

    Real& operator[](int64_t lane) { return reinterpret_cast<Real*>(part)[lane]; }
};

// Layouts of the left operand. Each comes in blocks of 16 terms, and gives a row's k-th term within one block.
struct TermsInLanes {
    static Real at(const Real* block, int row, int k) { return block[row * kLanes + k]; }
    static constexpr int64_t kBlockStep = kRows * kLanes;
};
struct RowsInLanes {
    static Real at(const Real* block, int row, int k) { return block[k * kLanes + row]; }
    static constexpr int64_t kBlockStep = kLanes * kLanes;
};

// c[row * c_step] = the sum over k < depth of a(row, k) * b[k], on top of what `c` holds if `adds`.
// Long sums round less if they are added up in parts. These have about `span` terms, which is a multiple of 16.
template <class Layout, int kRowCount, int kVectors>
void multiply(const Real* a, const Panel* b, int64_t depth, int64_t span, Panel* c, int64_t c_step, bool adds) {
    do {
        Vector sums[kRowCount][kVectors] = {};
        const auto add_term = [&](int k) INLINE_LAMBDA {
            UNROLL for (int row = 0; row < kRowCount; ++row)
                UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] += Layout::at(a, row, k) * b[k].part[v];
            if constexpr (kTermsAhead > 0) {
                // A block of the left operand is needed whole at its first term, so it is fetched one block earlier.
                __builtin_prefetch(a + (k + kTermsAhead + kLanes) * (Layout::kBlockStep / kLanes));
                UNROLL for (int v = 0; v < kVectors; ++v) __builtin_prefetch(&b[k + kTermsAhead].part[v]);
            }
        };
        int64_t rest = depth < span + span / 2 ? depth : span;
        depth -= rest;
        for (; rest >= kLanes; rest -= kLanes, a += Layout::kBlockStep, b += kLanes) {
#pragma GCC unroll 4
            for (int k = 0; k < kLanes; ++k) add_term(k);
        }
#pragma GCC unroll 1
        for (int k = 0; k < rest; ++k) add_term(k);
        if (adds)
            UNROLL for (int row = 0; row < kRowCount; ++row)
                UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] += c[row * c_step].part[v];
        UNROLL for (int row = 0; row < kRowCount; ++row)
            UNROLL for (int v = 0; v < kVectors; ++v) c[row * c_step].part[v] = sums[row][v];
        adds = true;
    } while (depth);
}

using Multiply = decltype(&multiply<TermsInLanes, 1, 1>);

template <class Layout, size_t... kIndex>
constexpr std::array<Multiply, sizeof...(kIndex)> all_multiplies(std::index_sequence<kIndex...>) {
    return {multiply<Layout, kIndex / kPanelVectors + 1, kIndex % kPanelVectors + 1>...};
}

// The loop for up to kRows rows, and for a panel that starts `columns` before the last column.
template <class Layout>
Multiply multiply_for(int64_t rows, int64_t columns) {
    static constexpr auto kTable = all_multiplies<Layout>(std::make_index_sequence<kRows * kPanelVectors>());
    return kTable[(rows - 1) * kPanelVectors + std::min<int64_t>(divide_up(columns, kVectorLanes), kPanelVectors) - 1];
}
