// Bias, leaky ReLU, gain and clamp in one pass over dense memory. The compiler vectorises these plain loops.
#include "finish.h"

// Element i belongs to channel i / stride % channels. `bias` may be null.
EXPORT int32_t bias_act(const Threads* threads, int64_t size, const Stored* x, const Real* bias, int64_t channels,
                        int64_t stride, double slope, double gain, double clamp, Stored* y) {
    prefer_huge_pages(y, size * sizeof *y);
    const int64_t run = !bias ? size : stride == 1 ? channels : stride;
    return threads->parallel_for(size, kPointwiseGrain, [=](int64_t begin, int64_t end) {
        const Curve curve(slope, gain, clamp);
        for (int64_t start = begin - begin % run; start < end; start += run) {
            const int64_t from = std::max(start, begin), to = std::min(start + run, end);
            if (bias && stride == 1) {
                for (int64_t i = from; i < to; ++i) y[i] = curve(x[i] + bias[i - start]);
            } else {
                const Real offset = bias ? bias[start / stride % channels] : 0;
                for (int64_t i = from; i < to; ++i) y[i] = curve(x[i] + offset);
            }
        }
    });
}

// dx = dy times the slope that produced y.
EXPORT int32_t bias_act_gradient(const Threads* threads, int64_t size, const Stored* dy, const Stored* y, double slope,
                                 double gain, double clamp, Stored* dx) {
    prefer_huge_pages(dx, size * sizeof *dx);
    return threads->parallel_for(size, kPointwiseGrain, [=](int64_t begin, int64_t end) {
        const Curve curve(slope, gain, clamp);
        for (int64_t i = begin; i < end; ++i) dx[i] = curve.gradient<Real>(dy[i], y[i]);
    });
}
