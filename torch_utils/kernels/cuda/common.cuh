// What every CUDA kernel shares. No source includes a header of the toolkit or of PyTorch: `variant.py` puts a
// variant's constants, this file and one `.cu` file into a single text.

using Index = long long;  // Every offset is 64 bits wide.

struct Half {
    unsigned short bits;
};

struct BFloat16 {
    unsigned short bits;
};

#ifdef __CUDA_ARCH__
__device__ __forceinline__ float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ __forceinline__ unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

__device__ __forceinline__ unsigned short float_to_bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;  // To nearest, ties to even.
#endif
}

// Tensors are stored in one of four types. Arithmetic is in `Real`: double for double, and otherwise float.
__device__ __forceinline__ Real widen(Real value) { return value; }
__device__ __forceinline__ Real widen(Half value) { return half_to_float(value.bits); }
__device__ __forceinline__ Real widen(BFloat16 value) { return __uint_as_float(unsigned(value.bits) << 16); }
__device__ __forceinline__ void store(Real& target, Real value) { target = value; }
__device__ __forceinline__ void store(Half& target, Real value) { target.bits = float_to_half(value); }
__device__ __forceinline__ void store(BFloat16& target, Real value) { target.bits = float_to_bfloat16(value); }

// Neighbouring elements that move in one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Packet {
    T item[kCount];
};

// Lets NaN through, unlike fmin and fmax.
__device__ __forceinline__ Real clipped(Real value, Real limit) {
    return fabs(value) > limit ? copysign(limit, value) : value;
}

// The gradient of the clamped leaky ReLU that gave y. If slope >= 0, the output alone tells which branch was taken.
__device__ __forceinline__ Real leaky_gradient(Real dy, Real y, Real slope, Real gain, Real clamp) {
    return fabs(y) >= clamp ? 0 : dy * gain * ((gain < 0 ? -y : y) > 0 ? 1 : slope);
}

// The next layer's style for one plane, or 1 if there are none. It is kept away from zero, as gradients divide by it.
__device__ __forceinline__ Real style_at(const Real* styles, Index plane, Real least) {
    const Real style = styles ? styles[plane] : 1;
    return fabs(style) < least ? least : style;
}

// One axis of a resampling, for a run of outputs that starts at a known phase:
//     out[m] = sum over i of taps[i * up + phase - m * down] * in[i]
// Input 0 is the first that output 0 touches, so 0 <= phase < up. With all of this constant, the loops below unroll
// into nothing but the multiply-adds of the polyphase form.
template <int kUp, int kDown, int kTaps, int kPhase>
struct Axis {
    static constexpr int up = kUp, down = kDown, taps = kTaps, phase = kPhase;

    // How many inputs a run of this many outputs reads.
    template <int kOutputs>
    static constexpr int inputs = ((kOutputs - 1) * down + taps - 1 - phase + up) / up;

    // The input at which a run starts, given the padding. The run must have this phase, so the division is exact.
    static __device__ __forceinline__ int first_input(int output, int padding) {
        return (output * down - padding + phase) / up;
    }

    // Calls add(m, k) for each output m below kOutputs that input i reaches, through tap k.
    template <int kOutputs, class Add>
    static __device__ __forceinline__ void spread(int i, Add add) {
#pragma unroll
        for (int k = 0; k < taps; ++k) {
            const int position = i * up + phase - k;
            if (position >= 0 && position % down == 0 && position / down < kOutputs) add(position / down, k);
        }
    }

    // Adds the filtered run in[i] = load(i) to `sums`.
    template <int kOutputs, class Load>
    static __device__ __forceinline__ void accumulate(Real (&sums)[kOutputs], const Real (&weights)[taps], Load load) {
#pragma unroll
        for (int i = 0; i < inputs<kOutputs>; ++i) {
            const Real value = load(i);
            spread<kOutputs>(i, [&](int m, int k) { sums[m] += weights[k] * value; });
        }
    }
};

// A filter's taps in correlation order: a run of `count` values, read backwards unless `correlate` is set. A null
// pointer is a single tap of 1. Taps are read from the tensor at every launch, so streams share no state.
__device__ __forceinline__ Real tap(const Real* taps, int count, int correlate, int index) {
    return taps ? taps[correlate ? index : count - 1 - index] : Real(1);
}
