// Vectors as wide as this CPU's, and the way between them and tensors.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include <utility>

#include "common.h"

#ifndef VECTOR_BYTES
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16  // SSE2, NEON
#endif
#endif

typedef Real Vector __attribute__((vector_size(VECTOR_BYTES)));

constexpr int kLanes = 16;
constexpr int kVectorLanes = VECTOR_BYTES / sizeof(Real);
constexpr int kParts = kLanes / kVectorLanes;

// One position of 16 image planes. Filters treat every plane alike, so with planes in the lanes none needs a shuffle.
struct alignas(64) Pixel {
    Vector part[kParts];

    Real operator[](int lane) const { return part[lane / kVectorLanes][lane % kVectorLanes]; }
};

inline Vector load(const Real* source) {
    Vector value;
    std::memcpy(&value, source, sizeof value);
    return value;
}

inline void store(Real* target, Vector value) { std::memcpy(target, &value, sizeof value); }

typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t HalfWords __attribute__((vector_size(VECTOR_BYTES / 2)));

inline Vector load(const BFloat16* source) {
    HalfWords bits;
    std::memcpy(&bits, source, sizeof bits);
    return (Vector)(__builtin_convertvector(bits, Words) << 16);
}

inline void store(BFloat16* target, Vector value) {
    const HalfWords bits = __builtin_convertvector(BFloat16::rounded((Words)value), HalfWords);
    std::memcpy(static_cast<void*>(target), &bits, sizeof bits);
}

// For the end of a pixel whose channels do not fill the last vector. The other lanes read as zero.
template <class T>
__attribute__((noinline)) Vector load_first(const T* source, int64_t lanes) {
    Real values[kVectorLanes] = {};
    for (int lane = 0; lane < kVectorLanes; ++lane)
        if (lane < lanes) values[lane] = source[lane];
    return load(values);
}

template <class T>
__attribute__((noinline)) void store_first(T* target, Vector value, int64_t lanes) {
    for (int lane = 0; lane < kVectorLanes; ++lane)
        if (lane < lanes) target[lane] = value[lane];
}

#if defined(__AVX512F__) && VECTOR_BYTES == 64
INLINE uint16_t first_lanes(int64_t lanes) { return (1 << std::max<int64_t>(lanes, 0)) - 1; }

INLINE Vector load_first(const float* source, int64_t lanes) {
    return (Vector)_mm512_maskz_loadu_ps(first_lanes(lanes), source);
}

INLINE void store_first(float* target, Vector value, int64_t lanes) {
    _mm512_mask_storeu_ps(target, first_lanes(lanes), (__m512)value);
}
#elif defined(__AVX2__) && VECTOR_BYTES == 32
INLINE __m256i first_lanes(int64_t lanes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE Vector load_first(const float* source, int64_t lanes) {
    return (Vector)_mm256_maskload_ps(source, first_lanes(lanes));
}

INLINE void store_first(float* target, Vector value, int64_t lanes) {
    _mm256_maskstore_ps(target, first_lanes(lanes), (__m256)value);
}
#endif

template <class T>
INLINE Vector load(const T* source, int64_t lanes) {
    return __builtin_expect(lanes == kVectorLanes, 1) ? load(source) : load_first(source, lanes);
}

template <class T>
INLINE void store(T* target, Vector value, int64_t lanes) {
    __builtin_expect(lanes == kVectorLanes, 1) ? store(target, value) : store_first(target, value, lanes);
}

using Mask = decltype(Vector{} > Vector{});

// Cuts both vectors into runs of kRun lanes, and alternates between the even runs of each, or between the odd ones.
template <int kRun, bool kOdd, size_t... kLane>
INLINE Vector alternate(Vector a, Vector b, std::index_sequence<kLane...>) {
#define SOURCE_LANE (kLane & ~kRun) + (kOdd ? kRun : 0) + (kLane & kRun ? kVectorLanes : 0)
#if defined(__clang__)
    return __builtin_shufflevector(a, b, (SOURCE_LANE)...);
#else
    return __builtin_shuffle(a, b, Mask{(SOURCE_LANE)...});
#endif
#undef SOURCE_LANE
}

// Exchanges the rows and the columns of a square, by exchanging ever smaller squares across its diagonal.
template <int kRun = kVectorLanes / 2>
INLINE void transpose(Vector (&square)[kVectorLanes]) {
    constexpr auto kEveryLane = std::make_index_sequence<kVectorLanes>();
    UNROLL for (int i = 0; i < kVectorLanes; ++i) {
        if (i & kRun) continue;
        const Vector a = square[i], b = square[i | kRun];
        square[i] = alternate<kRun, false>(a, b, kEveryLane),
        square[i | kRun] = alternate<kRun, true>(a, b, kEveryLane);
    }
    if constexpr (kRun > 1) transpose<kRun / 2>(square);
}

// Calls body(index, lanes) for each vector of `count` elements.
template <class Body>
inline void for_vectors(int64_t count, Body body) {
    int64_t index = 0;
    for (; index + kVectorLanes <= count; index += kVectorLanes) body(index, kVectorLanes);
    if (index < count) body(index, count - index);
}

inline Vector magnitude(Vector value) { return value < 0 ? -value : value; }
