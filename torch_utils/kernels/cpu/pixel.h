// Tensors, and the way between them and rows of Pixels.
#pragma once

#include "vector.h"

// Four axes with any strides. Mirrored by `images` in library.py.
template <class T>
struct Tensor {
    T* data;
    int64_t count, channels, height, width;
    int64_t count_stride, channel_stride, row_stride, column_stride;

    int64_t groups() const { return divide_up(count * channels, kLanes); }

    // Channel 0 of a pixel.
    T* at(int64_t image, int64_t row, int64_t column) const {
        return data + image * count_stride + row * row_stride + column * column_stride;
    }

    T& at(int64_t image, int64_t channel, int64_t row, int64_t column) const {
        return at(image, row, column)[channel * channel_stride];
    }

    // The same elements, with the first two axes exchanged.
    Tensor transposed() const {
        return {data, channels, count, height, width, channel_stride, count_stride, row_stride, column_stride};
    }

    // The same elements, with the rows and the columns in reverse.
    Tensor flipped() const {
        return {at(0, height - 1, width - 1),
                count,
                channels,
                height,
                width,
                count_stride,
                channel_stride,
                -row_stride,
                -column_stride};
    }
};

using Images = Tensor<Stored>;
using Weights = Tensor<Real>;

inline void prefer_huge_pages(const Images& y) {
    if (y.count)
        prefer_huge_pages(y.data,
                          (&y.at(y.count - 1, y.channels - 1, y.height - 1, y.width - 1) - y.data) * sizeof(Stored));
}

inline Pixel filled(Real value) {
    Pixel pixel;
    for (Vector& part : pixel.part) part = Vector{} + value;
    return pixel;
}

// Moves rows between a tensor and Pixel buffers. Planes are numbered n * channels + c and taken 16 at a time, so a
// batch of RGB images fills the lanes as well as one wide feature map does.
class PlaneGroup {
public:
    // With `fetches`, each row that is moved has the next one brought into the cache.
    PlaneGroup(const Images& images, int64_t group, bool fetches = true)
        : images_(images),
          lanes_(std::min<int64_t>(kLanes, images.count * images.channels - group * kLanes)),
          fetches_(fetches) {
        adjacent_ = lanes_ == kLanes;
        for (int lane = 0; lane < lanes_; ++lane) {
            const int64_t plane = group * kLanes + lane;
            planes_[lane] = images.data + plane / images.channels * images.count_stride +
                            plane % images.channels * images.channel_stride;
            adjacent_ = adjacent_ && planes_[lane] == planes_[0] + lane;
        }
    }

    const Stored* at(int64_t row, int64_t column) const {
        return planes_[0] + row * images_.row_stride + column * images_.column_stride;
    }

    // Each value is multiplied by `scale`, and then `offset` is added.
    void load(int64_t row, int64_t column, int64_t count, Pixel* pixels, const Pixel scale = filled(1),
              const Pixel offset = {}) const {
        const int64_t step = images_.column_stride, pitch = images_.row_stride, start = row * pitch + column * step;
        if (adjacent_) {
            const Stored* source = planes_[0] + start;
            for (int64_t i = 0; i < count; ++i, source += step) {
                // Hardware prefetchers lose a stream that takes one cache line from each pixel.
                if (fetches_) __builtin_prefetch(source + pitch);
                UNROLL for (int p = 0; p < kParts; ++p)
                    pixels[i].part[p] = ::load(source + p * kVectorLanes) * scale.part[p] + offset.part[p];
            }
            return;
        }
        if (lanes_ < kLanes) std::fill_n(pixels, count, Pixel{});
        for (int64_t first = 0; first < count; first += kRun)
            for (int lane = 0; lane < lanes_; ++lane) {
                const Stored* source = planes_[lane] + start;
                Real* target = reinterpret_cast<Real*>(pixels) + lane;
                const Real factor = scale[lane], addend = offset[lane];
                for (int64_t i = first; i < std::min(first + kRun, count); ++i)
                    target[i * kLanes] = source[i * step] * factor + addend;
            }
    }

    void store(int64_t row, int64_t column, int64_t count, const Pixel* pixels, const Pixel scale = filled(1)) const {
        const int64_t step = images_.column_stride, pitch = images_.row_stride, start = row * pitch + column * step;
        if (adjacent_) {
            Stored* target = planes_[0] + start;
            for (int64_t i = 0; i < count; ++i, target += step) {
                if (fetches_) __builtin_prefetch(target + pitch, 1);
                UNROLL for (int p = 0; p < kParts; ++p)
                    ::store(target + p * kVectorLanes, pixels[i].part[p] * scale.part[p]);
            }
            return;
        }
        for (int64_t first = 0; first < count; first += kRun)
            for (int lane = 0; lane < lanes_; ++lane) {
                const Real* source = reinterpret_cast<const Real*>(pixels) + lane;
                Stored* target = planes_[lane] + start;
                const Real factor = scale[lane];
                for (int64_t i = first; i < std::min(first + kRun, count); ++i)
                    target[i * step] = source[i * kLanes] * factor;
            }
    }

private:
    static constexpr int64_t kRun =
        32;  // Pixels that stay in the first-level cache while their lanes are moved in turn.

    const Images images_;
    const int lanes_;
    const bool fetches_;
    bool adjacent_;  // The lanes are neighbours in memory, as in channels-last tensors.
    Stored* planes_[kLanes];
};
