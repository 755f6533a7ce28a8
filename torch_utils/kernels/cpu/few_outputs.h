// A 1x1 convolution to the colours of an image. So few outputs would leave most of a vector idle, so here the lanes run
// along the input channels, and are added up at the end.
#pragma once

#include "finish.h"

constexpr int kFewOutputs = 4;

// For dense channels-last images.
inline void convolve_to_few(const Threads& threads, const Images& x, const Real* styles, const Weights& weight,
                            const Finish& finish, const Images& y) {
    const int64_t channels = x.channels, vectors = divide_up(channels, kVectorLanes), area = x.height * x.width;
    std::vector<Vector> factors(x.count * vectors * kFewOutputs);
    for (int64_t image = 0; image < x.count; ++image)
        for (int64_t c = 0; c < channels; ++c)
            for (int64_t output = 0; output < y.channels; ++output)
                factors[(image * vectors + c / kVectorLanes) * kFewOutputs + output][c % kVectorLanes] =
                    weight.at(output, c, 0, 0) * (styles ? styles[image * channels + c] : 1);
    const int64_t runs = divide_up(area, kVectorLanes);
    threads.parallel_for(x.count * runs, divide_up(kPointwiseGrain, kVectorLanes * channels),
                         [&](int64_t begin, int64_t end) {
                             const Curve curve(finish);
                             for (int64_t run = begin; run < end; ++run) {
                                 const int64_t image = run / runs, first = run % runs * kVectorLanes;
                                 const int64_t count = std::min<int64_t>(kVectorLanes, area - first);
                                 Vector sums[kFewOutputs][kVectorLanes], noise{};
                                 for (int i = 0; i < kVectorLanes; ++i) {
                                     const int64_t pixel =
                                         first + std::min<int64_t>(i, count - 1);  // Spare lanes repeat the last pixel.
                                     const Stored* const source = x.data + (image * area + pixel) * channels;
                                     const Vector* factor = &factors[image * vectors * kFewOutputs];
                                     Vector own[kFewOutputs] = {};
                                     for_vectors(channels, [&](int64_t c, int64_t lanes) INLINE_LAMBDA {
                                         const Vector value = load(source + c, lanes);
                                         UNROLL for (int output = 0; output < kFewOutputs; ++output)
                                             own[output] += value * *factor++;
                                     });
                                     UNROLL for (int output = 0; output < kFewOutputs; ++output)
                                         sums[output][i] = own[output];
                                     if (finish.noise.data)
                                         noise[i] = finish.noise_at(image, pixel / x.width, pixel % x.width);
                                 }
                                 for (int64_t output = 0; output < y.channels; ++output) {
                                     transpose(sums[output]);
                                     Vector total{};
                                     UNROLL for (int lane = 0; lane < kVectorLanes; ++lane) total += sums[output][lane];
                                     const Real scale = finish.scale ? finish.scale[image * y.channels + output] : 1;
                                     total = curve(total * scale + (noise + (finish.bias ? finish.bias[output] : 0)));
                                     for (int i = 0; i < count; ++i)
                                         y.data[(image * area + first + i) * y.channels + output] = total[i];
                                 }
                             }
                         });
}
