// The activation of filtered_lrelu, and its record: a word for each pixel of 16 planes at the high rate. Bit i says
// that lane i was positive, and bit 16 + i that it was clamped.
//
// Few samples are ever clamped. So the leaky ReLU is applied while a row is made, by one of the classes here, and the
// clamp has a pass of its own for the rows that need it.
#pragma once

#include "pixel.h"

constexpr uint32_t kClampedBits = 0xffff0000;

INLINE Mask lane_bits(int first) {
    Mask bits;
    UNROLL for (int lane = 0; lane < kVectorLanes; ++lane) bits[lane] = 1u << (first + lane);
    return bits;
}

INLINE uint32_t pack(Mask mask) {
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

// For the lanes of part p: whether each was positive, and whether it was clamped.
INLINE Mask was_positive(uint32_t word, int p) {
    return ((Mask{} + int32_t(word)) & lane_bits(p * kVectorLanes)) == lane_bits(p * kVectorLanes);
}
INLINE Mask was_clamped(uint32_t word, int p) { return was_positive(word >> kLanes, p); }

INLINE Vector limit(uint32_t word, int p, Real clamp) {
    return was_positive(word, p) ? Vector{} + clamp : Vector{} - clamp;
}

// The leaky ReLU. It notes the largest magnitude that it makes and, if kRecords, the signs. With kIsGentle the slope
// must be at most 1, and the work takes one instruction less.
template <bool kRecords, bool kIsGentle>
struct Rectifier {
    INLINE Vector operator()(Vector value, int64_t i, int p) {
        if constexpr (kRecords && kVectorLanes == 8)
            reinterpret_cast<uint8_t*>(words + i)[p] = pack(value > 0);
        else if constexpr (kRecords)
            words[i] = (p ? words[i] : 0) | pack(value > 0) << p * kVectorLanes;
        const Vector low = value * slope, bent = kIsGentle ? (value > low ? value : low) : (value > 0 ? value : low);
        // The bits of positive numbers are in the order of their values, and integers leave the multipliers free.
        const Mask size = (Mask)bent & ~(Mask)(-Vector{});
        peak = size > peak ? size : peak;
        return bent;
    }

    bool reached(Real clamp) const { return pack(peak > (Mask)(Vector{} + clamp)); }

    Real slope;
    uint32_t* words;  // Their upper halves must be zero.
    Mask peak{};
};

// The slopes that a record names.
struct Replayer {
    INLINE Vector operator()(Vector value, int64_t i, int p) const {
        return was_positive(words[i], p) ? value : value * slope;
    }

    Real slope;
    const uint32_t* words;
};

// Clamps a row, and notes in `words` where it did.
inline void clamp_row(Pixel* pixels, int64_t count, Real clamp, uint32_t* words) {
    for (int64_t i = 0; i < count; ++i)
        for (int p = 0; p < kParts; ++p) {
            const Vector before = pixels[i].part[p];
            pixels[i].part[p] = clipped(before, clamp);
            words[i] |= pack(pixels[i].part[p] != before) << (kLanes + p * kVectorLanes);
        }
}

// Replays a row of which some samples were clamped. Those become plus or minus `clamp`.
inline void replay_row(Pixel* pixels, int64_t count, Real slope, Real clamp, const uint32_t* words) {
    for (int64_t i = 0; i < count; ++i)
        for (int p = 0; p < kParts; ++p) {
            Vector& value = pixels[i].part[p];
            value = was_positive(words[i], p) ? value : value * slope;
            if (words[i] & kClampedBits) value = was_clamped(words[i], p) ? limit(words[i], p, clamp) : value;
        }
}

// Adds each clamped sample to `sum`, with the sign of the limit that it met.
inline void add_clamped(const Pixel* pixels, int64_t count, const uint32_t* words, Pixel& sum) {
    for (int64_t i = 0; i < count; ++i)
        for (int p = 0; words[i] & kClampedBits && p < kParts; ++p)
            sum.part[p] += was_clamped(words[i], p) ? pixels[i].part[p] * limit(words[i], p, 1) : Vector{};
}
