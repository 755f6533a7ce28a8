// The unit of vector work: one position of 16 image planes. Filters treat every plane alike, so with planes in the
// lanes no filter needs a shuffle, whatever its length or resampling factor.
#pragma once

#include <cstring>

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

struct alignas(64) Pixel {
    Vector part[kParts];
};

// An NCHW tensor with any strides. Mirrored by `Images` in __init__.py.
struct Images {
    Real* data;
    int64_t count, channels, height, width;
    int64_t count_stride, channel_stride, row_stride, column_stride;

    int64_t groups() const { return (count * channels + kLanes - 1) / kLanes; }
};

// Moves rows between a tensor and Pixel buffers. Planes are numbered n * channels + c and taken 16 at a time, so a
// batch of RGB images fills the lanes as well as one wide feature map does.
class PlaneGroup {
public:
    PlaneGroup(const Images& images, int64_t group)
        : images_(images), lanes_(std::min<int64_t>(kLanes, images.count * images.channels - group * kLanes)) {
        adjacent_ = lanes_ == kLanes;
        for (int lane = 0; lane < lanes_; ++lane) {
            const int64_t plane = group * kLanes + lane;
            planes_[lane] = images.data + plane / images.channels * images.count_stride +
                            plane % images.channels * images.channel_stride;
            adjacent_ = adjacent_ && planes_[lane] == planes_[0] + lane;
        }
    }

    void load(int64_t row, int64_t column, int64_t count, Pixel* pixels) const {
        const int64_t step = images_.column_stride, start = row * images_.row_stride + column * step;
        if (adjacent_) {
            const Real* source = planes_[0] + start;
            for (int64_t i = 0; i < count; ++i, source += step) {
                // Hardware prefetchers lose a stream that takes one cache line from each pixel.
                __builtin_prefetch(source + images_.row_stride);
                for (int p = 0; p < kParts; ++p) std::memcpy(&pixels[i].part[p], source + p * kVectorLanes, VECTOR_BYTES);
            }
            return;
        }
        if (lanes_ < kLanes) std::fill_n(pixels, count, Pixel{});
        for (int lane = 0; lane < lanes_; ++lane) {
            const Real* source = planes_[lane] + start;
            Real* target = reinterpret_cast<Real*>(pixels) + lane;
            for (int64_t i = 0; i < count; ++i) target[i * kLanes] = source[i * step];
        }
    }

    void store(int64_t row, int64_t column, int64_t count, const Pixel* pixels) const {
        const int64_t step = images_.column_stride, start = row * images_.row_stride + column * step;
        if (adjacent_) {
            Real* target = planes_[0] + start;
            for (int64_t i = 0; i < count; ++i, target += step) {
                __builtin_prefetch(target + images_.row_stride, 1);
                for (int p = 0; p < kParts; ++p) std::memcpy(target + p * kVectorLanes, &pixels[i].part[p], VECTOR_BYTES);
            }
            return;
        }
        for (int lane = 0; lane < lanes_; ++lane) {
            const Real* source = reinterpret_cast<const Real*>(pixels) + lane;
            Real* target = planes_[lane] + start;
            for (int64_t i = 0; i < count; ++i) target[i * step] = source[i * kLanes];
        }
    }

private:
    const Images images_;
    const int lanes_;
    bool adjacent_;  // The lanes are neighbours in memory, as in channels-last tensors.
    Real* planes_[kLanes];
};
