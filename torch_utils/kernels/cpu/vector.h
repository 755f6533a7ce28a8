// Vectors as wide as this CPU's, and the way between them and tensors.
#pragma once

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

// For the end of a pixel whose channels do not fill the last vector. The other lanes read as zero.
template <class T>
inline Vector load(const T* source, int64_t lanes) {
    if (lanes == kVectorLanes) return load(source);
    Real values[kVectorLanes] = {};
    for (int lane = 0; lane < kVectorLanes; ++lane)
        if (lane < lanes) values[lane] = source[lane];
    return load(values);
}

template <class T>
inline void store(T* target, Vector value, int64_t lanes) {
    if (lanes == kVectorLanes) return store(target, value);
    for (int lane = 0; lane < kVectorLanes; ++lane)
        if (lane < lanes) target[lane] = value[lane];
}
