// Vectors as wide as this CPU's, and the way between them and tensors.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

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

inline Vector load(const Brain* source) {
    HalfWords bits;
    std::memcpy(&bits, source, sizeof bits);
    return (Vector)(__builtin_convertvector(bits, Words) << 16);
}

inline void store(Brain* target, Vector value) {
    const HalfWords bits = __builtin_convertvector(Brain::rounded((Words)value), HalfWords);
    std::memcpy(static_cast<void*>(target), &bits, sizeof bits);
}

inline uint16_t first_lanes(int64_t lanes) { return (1 << std::max<int64_t>(lanes, 0)) - 1; }

// For the end of a pixel whose channels do not fill the last vector. The other lanes read as zero.
template <class T>
inline Vector load(const T* source, int64_t lanes) {
    if (lanes == kVectorLanes) return load(source);
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    if constexpr (std::is_same_v<T, float>) return (Vector)_mm512_maskz_loadu_ps(first_lanes(lanes), source);
#endif
    Real values[kVectorLanes] = {};
    for (int lane = 0; lane < kVectorLanes; ++lane)
        if (lane < lanes) values[lane] = source[lane];
    return load(values);
}

template <class T>
inline void store(T* target, Vector value, int64_t lanes) {
    if (lanes == kVectorLanes) return store(target, value);
#if defined(__AVX512F__) && VECTOR_BYTES == 64
    if constexpr (std::is_same_v<T, float>) return _mm512_mask_storeu_ps(target, first_lanes(lanes), (__m512)value);
#endif
    for (int lane = 0; lane < kVectorLanes; ++lane)
        if (lane < lanes) target[lane] = value[lane];
}

// Calls body(index, lanes) for each vector of `count` elements.
template <class Body>
inline void for_vectors(int64_t count, Body body) {
    int64_t index = 0;
    for (; index + kVectorLanes <= count; index += kVectorLanes) body(index, kVectorLanes);
    if (index < count) body(index, count - index);
}

inline Vector magnitude(Vector value) { return value < 0 ? -value : value; }
