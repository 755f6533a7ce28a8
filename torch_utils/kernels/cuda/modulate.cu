// y = styles * clip(gain * lrelu(x * scale + strength * noise + bias)) or its gradient, in one pass over a dense batch.
//
// A thread moves packets of kCount neighbours in memory: pixels of one channel, or with kChannelsLast channels of one
// pixel. It keeps its channels, and takes kSteps packets of them. So its scales and sums stay in registers.
//
// Constants: T, kThreads, kCount, kChannelsLast, kSteps and the macro MODE.

// Both gradients write dx = d * scale, where d is the gradient ahead of the curve. `sums` [N, chunks, kKinds, C] gets
// this block's share of the gradients for the scale, the strength, the bias and, if there is a fourth kind, the styles.
enum Mode {
    kValue,
    kGradient,            // Reads x, and y if there is a curve. It takes no styles.
    kGradientFromOutput,  // Reads only y. torch_utils/ops/_fused.py derives its sums.
};

constexpr int kChannels = kChannelsLast ? kCount : 1, kPixels = kCount / kChannels;  // In a packet.
constexpr int kColumns = kChannelsLast ? 8 : 1, kRows = kThreads / kColumns;         // Of threads.
constexpr int kKinds = MODE == kGradientFromOutput ? 4 : 3;
constexpr int kBlocksPerMultiprocessor = 4;  // Left to itself, the compiler for sm_80 aims at more, and spills.
using Group = Packet<T, kCount>;

// Leaves the block's totals in its first row of threads. Unlike atomic additions, a tree always gives the same sums.
__device__ __forceinline__ void add_up_rows(Real (&totals)[kKinds][kChannels], int row) {
    __shared__ Real partial[kKinds * kChannels * kThreads];
    for (int half = kRows / 2; half > 0; half /= 2) {
        if (row >= half && row < 2 * half) {
#pragma unroll
            for (int i = 0; i < kKinds * kChannels; ++i)
                partial[i * kThreads + threadIdx.x] = totals[i / kChannels][i % kChannels];
        }
        __syncthreads();  // Each level has slots of its own, so one barrier serves.
        if (row < half) {
#pragma unroll
            for (int i = 0; i < kKinds * kChannels; ++i)
                totals[i / kChannels][i % kChannels] += partial[i * kThreads + threadIdx.x + half * kColumns];
        }
    }
}

// `noise`, `strength`, `bias` and `styles` may be null, and so may whatever the mode does not read.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    modulate(const T* __restrict__ x, const T* __restrict__ dy, const T* __restrict__ y, const Real* __restrict__ scale,
             const Real* __restrict__ noise, const Real* __restrict__ strength, const Real* __restrict__ bias,
             const Real* __restrict__ styles, T* __restrict__ out, Real* __restrict__ sums, Index pixels,
             Index noise_stride, int channels, int chunks, Real slope, Real gain, Real clamp, Real least_style) {
    const int groups = (channels + kColumns * kChannels - 1) / (kColumns * kChannels);
    const int chunk = blockIdx.x % chunks, row = threadIdx.x / kColumns;
    const int channel = (blockIdx.x / chunks % groups * kColumns + threadIdx.x % kColumns) * kChannels;
    const Index image = blockIdx.x / chunks / groups;
    const bool is_active = channel < channels;
    const Real noise_strength = strength ? *strength : 1;

    Real totals[kKinds][kChannels] = {}, scales[kChannels], offsets[kChannels], next_styles[kChannels];
    if (is_active) {
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
            scales[c] = scale[image * channels + channel + c];
            offsets[c] = bias ? bias[channel + c] : 0;
            next_styles[c] = MODE == kGradient ? 1 : style_at(styles, image * channels + channel + c, least_style);
        }
        for (int step = 0; step < kSteps; ++step) {
            const Index pixel = ((Index(chunk) * kSteps + step) * kRows + row) * kPixels;
            if (pixel >= pixels) break;
            const Index at =
                image * channels * pixels + (kChannelsLast ? pixel * channels + channel : channel * pixels + pixel);
            const auto read = [at](const T* tensor) { return *reinterpret_cast<const Group*>(tensor + at); };
            const Group inputs = MODE == kGradientFromOutput ? Group{} : read(x);
            const Group gradients = MODE == kValue ? Group{} : read(dy);
            const Group outputs = MODE != kValue && y ? read(y) : Group{};
            Group results;
#pragma unroll
            for (int i = 0; i < kCount; ++i) {
                const int c = i % kChannels;
                const Real input = widen(inputs.item[i]), style = next_styles[c];
                const Real noise_value = noise ? noise[image * noise_stride + pixel + i % kPixels] : 0;
                if (MODE == kValue) {
                    const Real v = input * scales[c] + (noise_value * noise_strength + offsets[c]);
                    store(results.item[i], style * clipped(gain * (v > 0 ? v : v * slope), clamp));
                    continue;
                }
                const Real given = widen(gradients.item[i]), output = widen(outputs.item[i]);
                const Real limit = clamp * fabs(style);
                const Real d =
                    y ? leaky_gradient(given * style, style < 0 ? -output : output, slope, gain, limit) : given;
                if (MODE == kGradient) {
                    totals[0][c] += d * input;
                } else {
                    totals[0][c] += fabs(output) >= limit ? 0 : given * output;
                    totals[kKinds - 1][c] += given * output;
                }
                totals[1][c] += d * noise_value, totals[2][c] += d;
                store(results.item[i], d * scales[c]);
            }
            *reinterpret_cast<Group*>(out + at) = results;
        }
    }
    if constexpr (MODE != kValue) {
        add_up_rows(totals, row);
        if (row > 0 || !is_active) return;
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
            if (MODE == kGradientFromOutput) {
                totals[0][c] = (totals[0][c] - noise_strength * totals[1][c] - offsets[c] * totals[2][c]) / scales[c];
                totals[kKinds - 1][c] /= next_styles[c];
            }
#pragma unroll
            for (int kind = 0; kind < kKinds; ++kind)
                sums[((image * chunks + chunk) * kKinds + kind) * channels + channel + c] = totals[kind][c];
        }
    }
}
