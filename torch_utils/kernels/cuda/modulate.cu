// y = clip(gain * lrelu(x * scale + strength * noise + bias)) or its gradient, in one pass over a dense batch.
//
// A thread moves packets of kCount neighbours in memory: pixels of one channel, or with kChannelsLast channels of one
// pixel. It keeps its channels, and takes kSteps packets of them. So its scales and sums stay in registers.
//
// Constants: T, kThreads, kCount, kChannelsLast, kSteps and kGradient.

constexpr int kChannels = kChannelsLast ? kCount : 1, kPixels = kCount / kChannels;  // In a packet.
constexpr int kColumns = kChannelsLast ? 8 : 1, kRows = kThreads / kColumns;         // Of threads.
constexpr int kSums = 3 * kChannels;
constexpr int kBlocksPerMultiprocessor = 4;  // Left to itself, the compiler for sm_80 aims at more, and spills.
using Group = Packet<T, kCount>;

// Forward, `out` is y. For the gradient it is dx = d * scale, where d is the gradient ahead of the curve, and `sums`
// [N, chunks, 3, C] gets this block's share of the sums of d * x, d * noise and d. Without `y`, there is no curve.
// `noise`, `strength` and `bias` may be null too.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    modulate(const T* __restrict__ x, const Real* __restrict__ scale, const Real* __restrict__ noise,
             const Real* __restrict__ strength, const Real* __restrict__ bias, const T* __restrict__ dy,
             const T* __restrict__ y, T* __restrict__ out, Real* __restrict__ sums, Index pixels, Index noise_stride,
             int channels, int chunks, Real slope, Real gain, Real clamp) {
    const int groups = (channels + kColumns * kChannels - 1) / (kColumns * kChannels);
    const int chunk = blockIdx.x % chunks, row = threadIdx.x / kColumns;
    const int channel = (blockIdx.x / chunks % groups * kColumns + threadIdx.x % kColumns) * kChannels;
    const Index image = blockIdx.x / chunks / groups;
    const bool is_active = channel < channels;

    Real totals[kSums] = {};
    if (is_active) {
        const Real loudness = strength ? *strength : 1;
        Real scales[kChannels], offsets[kChannels];
#pragma unroll
        for (int i = 0; i < kChannels; ++i) {
            scales[i] = scale[image * channels + channel + i];
            offsets[i] = bias ? bias[channel + i] : 0;
        }
        for (int step = 0; step < kSteps; ++step) {
            const Index pixel = ((Index(chunk) * kSteps + step) * kRows + row) * kPixels;
            if (pixel >= pixels) break;
            const Index at =
                image * channels * pixels + (kChannelsLast ? pixel * channels + channel : channel * pixels + pixel);
            const auto read = [at](const T* tensor) { return *reinterpret_cast<const Group*>(tensor + at); };
            const Group inputs = read(x), gradients = kGradient ? read(dy) : Group{};
            const Group outputs = kGradient && y ? read(y) : Group{};
            Group results;
#pragma unroll
            for (int i = 0; i < kCount; ++i) {
                const int c = i % kChannels;
                const Real input = widen(inputs.item[i]);
                const Real grain = noise ? noise[image * noise_stride + pixel + i % kPixels] : 0;
                if (kGradient) {
                    Real d = widen(gradients.item[i]);
                    if (y) d = leaky_gradient(d, widen(outputs.item[i]), slope, gain, clamp);
                    totals[c] += d * input, totals[kChannels + c] += d * grain, totals[2 * kChannels + c] += d;
                    store(results.item[i], d * scales[c]);
                } else {
                    const Real v = input * scales[c] + (grain * loudness + offsets[c]);
                    store(results.item[i], clipped(gain * (v > 0 ? v : v * slope), clamp));
                }
            }
            *reinterpret_cast<Group*>(out + at) = results;
        }
    }
    if constexpr (kGradient) {
        // A tree over the rows of threads. Unlike atomic additions, it gives the same sums every time.
        __shared__ Real partial[kSums * kThreads];
        for (int half = kRows / 2; half > 0; half /= 2) {
            if (row >= half && row < 2 * half) {
#pragma unroll
                for (int i = 0; i < kSums; ++i) partial[i * kThreads + threadIdx.x] = totals[i];
            }
            __syncthreads();  // Each level has slots of its own, so one barrier serves.
            if (row < half) {
#pragma unroll
                for (int i = 0; i < kSums; ++i) totals[i] += partial[i * kThreads + threadIdx.x + half * kColumns];
            }
        }
        if (row == 0 && is_active) {
#pragma unroll
            for (int i = 0; i < kSums; ++i)
                sums[((image * chunks + chunk) * 3 + i / kChannels) * channels + channel + i % kChannels] = totals[i];
        }
    }
}
