// Bias, leaky ReLU, gain and clamp in one pass over dense memory. The compiler vectorises these plain loops.
#include <cmath>

#include "common.h"

constexpr int64_t kGrain = 32768;  // PyTorch's own threshold for threading a pointwise op.

// Element i belongs to channel i / stride % channels. `bias` may be null.
extern "C" int32_t bias_act(const Threads* threads, int64_t size, const Real* x, const Real* bias, int64_t channels,
                            int64_t stride, double slope, double gain, double clamp, Real* y) {
    const auto activate = [slope = Real(slope), gain = Real(gain), clamp = Real(clamp)](Real value) {
        return clipped(leaky(value, slope) * gain, clamp);
    };
    const int64_t run = !bias ? size : stride == 1 ? channels : stride;
    return threads->parallel_for(size, kGrain, [=](int64_t begin, int64_t end) {
        const auto local = activate;  // A copy that stores through `y` cannot alias.
        for (int64_t start = begin - begin % run; start < end; start += run) {
            const int64_t from = std::max(start, begin), to = std::min(start + run, end);
            if (bias && stride == 1) {
                for (int64_t i = from; i < to; ++i) y[i] = local(x[i] + bias[i - start]);
            } else {
                const Real offset = bias ? bias[start / stride % channels] : 0;
                for (int64_t i = from; i < to; ++i) y[i] = local(x[i] + offset);
            }
        }
    });
}

// dx = dy times the slope that produced y. The output tells which one that was as long as slope >= 0.
extern "C" int32_t bias_act_gradient(const Threads* threads, int64_t size, const Real* dy, const Real* y, double slope,
                                     double gain, double clamp, Real* dx) {
    return threads->parallel_for(size, kGrain, [=](int64_t begin, int64_t end) {
        const Real steep = gain, shallow = gain * slope, sign = gain < 0 ? -1 : 1, limit = clamp;
        for (int64_t i = begin; i < end; ++i) {
            const Real passed = dy[i] * (y[i] * sign > 0 ? steep : shallow);
            dx[i] = std::abs(y[i]) >= limit ? 0 : passed;
        }
    });
}
