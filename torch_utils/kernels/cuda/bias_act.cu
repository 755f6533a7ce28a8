// Bias, activation, gain and clamp, or a derivative of them, in one pass over dense memory. A thread moves 16 bytes.
//
// Constants: T, kThreads, and the macros CURVE and MODE.

enum Curve { kLeaky, kTanh, kSigmoid, kElu, kSelu, kSoftplus, kSwish };

enum Mode {
    kValue,             // y = clip(gain * curve(x + bias))
    kFirstDerivative,   // y = dy * gain * curve'(x + bias), or 0 where that value is clipped
    kSecondDerivative,  // The same with curve''
    kSlopeOfOutput,     // The first derivative of a leaky curve whose slope is at least 0, where x is its output
};

constexpr int kCount = 16 / sizeof(T);
using Group = Packet<T, kCount>;

struct Point {
    Real value, slope, curvature;
};

__device__ __forceinline__ Real logistic(Real v) { return 1 / (1 + exp(-v)); }

// The compiler drops the parts that a mode does not use.
__device__ __forceinline__ Point curve(Real v, Real alpha) {
    if (CURVE == kLeaky) return v > 0 ? Point{v, 1, 0} : Point{v * alpha, alpha, 0};
    if (CURVE == kTanh) {
        const Real t = tanh(v);
        return {t, 1 - t * t, 2 * t * (t * t - 1)};
    }
    if (CURVE == kElu || CURVE == kSelu) {
        const Real above = CURVE == kSelu ? 1.0507009873554805 : 1;
        const Real below = CURVE == kSelu ? 1.0507009873554805 * 1.6732632423543772 : 1;
        return v > 0 ? Point{above * v, above, 0} : Point{below * expm1(v), below * exp(v), below * exp(v)};
    }
    const Real s = logistic(v), ds = s * (1 - s);
    if (CURVE == kSigmoid) return {s, ds, ds * (1 - 2 * s)};
    if (CURVE == kSoftplus) return {(v > 0 ? v : 0) + log1p(exp(-fabs(v))), s, ds};
    return {v * s, s + v * ds, ds * (2 + v * (1 - 2 * s))};
}

__device__ __forceinline__ Real evaluate(Real v, Real dy, Real alpha, Real gain, Real clamp) {
    if (MODE == kSlopeOfOutput) return leaky_gradient(dy, v, alpha, gain, clamp);
    const Point point = curve(v, alpha);
    if (MODE == kValue) return clipped(gain * point.value, clamp);
    if (clamp == 0 || fabs(gain * point.value) > clamp) return 0;
    return dy * gain * (MODE == kFirstDerivative ? point.slope : point.curvature);
}

// The tensors start on 16-byte boundaries, so only their last few elements are moved one by one.
__device__ __forceinline__ Group read(const T* source, Index left) {
    if (left >= kCount) return *reinterpret_cast<const Group*>(source);
    Group group{};
#pragma unroll
    for (int i = 0; i < kCount; ++i)
        if (i < left) group.item[i] = source[i];
    return group;
}

// Element i belongs to channel i / stride % channels. `bias` may be null.
extern "C" __global__ void __launch_bounds__(kThreads)
    bias_act(const T* __restrict__ x, const Real* __restrict__ bias, const T* __restrict__ dy, T* __restrict__ y,
             Index size, Index channels, Index stride, Real alpha, Real gain, Real clamp) {
    const Index start = (Index(blockIdx.x) * kThreads + threadIdx.x) * kCount, left = size - start;
    if (left <= 0) return;
    const Group inputs = read(x + start, left), gradients = MODE == kValue ? Group{} : read(dy + start, left);

    Real offsets[kCount] = {};
    if (bias) {
        const Index run = start / stride;
        Index channel = run % channels, rest = (run + 1) * stride - start;  // Elements until the channel changes.
        if (rest >= kCount) {
            const Real offset = bias[channel];
#pragma unroll
            for (int i = 0; i < kCount; ++i) offsets[i] = offset;
        } else if (stride == 1 && channels % kCount == 0) {
            constexpr int kReals = 16 / sizeof(Real);
#pragma unroll
            for (int i = 0; i < kCount; i += kReals) {
                const auto packet = *reinterpret_cast<const Packet<Real, kReals>*>(bias + channel + i);
#pragma unroll
                for (int j = 0; j < kReals; ++j) offsets[i + j] = packet.item[j];
            }
        } else {
#pragma unroll
            for (int i = 0; i < kCount; ++i) {
                offsets[i] = bias[channel];
                if (--rest == 0) rest = stride, channel = channel + 1 == channels ? 0 : channel + 1;
            }
        }
    }

    Group results;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
        const Real v = widen(inputs.item[i]) + offsets[i];
        store(results.item[i], evaluate(v, widen(gradients.item[i]), alpha, gain, clamp));
    }
    if (left >= kCount) {
        *reinterpret_cast<Group*>(y + start) = results;
        return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i)
        if (i < left) y[start + i] = results.item[i];
}
