// Upsample, filter and downsample with any filter and factors: a thread per output, in the order of memory.
// A pixel has `depth` channels, which is 1 for planar images.
//
// Constants: In, Out, kThreads.

// The inputs that one output reads along an axis. Input i meets tap i * up - origin.
struct Reach {
    int origin, begin, end;

    __device__ Reach(int output, int up, int down, int padding, int taps, int length) {
        origin = output * down - padding;
        begin = origin > 0 ? (origin + up - 1) / up : 0;
        end = origin + taps > 0 ? (origin + taps + up - 1) / up : 0;
        if (end > length) end = length;
    }
};

extern "C" __global__ void __launch_bounds__(kThreads)
    upfirdn2d_general(const In* __restrict__ x, const Real* __restrict__ taps, Out* __restrict__ y, Index images,
                      int depth, int in_height, int in_width, int out_height, int out_width, int pad_top, int pad_left,
                      int correlate, Real gain, int up_y, int down_y, int taps_y, int up_x, int down_x, int taps_x) {
    const Index index = Index(blockIdx.x) * kThreads + threadIdx.x;
    Index rest = index / depth;
    const Reach columns(rest % out_width, up_x, down_x, pad_left, taps_x, in_width);
    const Reach rows((rest /= out_width) % out_height, up_y, down_y, pad_top, taps_y, in_height);
    const Index image = rest / out_height;
    if (image >= images) return;

    Real sum = 0;
    for (int i = rows.begin; i < rows.end; ++i) {
        const In* source = x + (image * in_height + i) * in_width * depth + index % depth;
        const int first_tap = (i * up_y - rows.origin) * taps_x - columns.origin;
        for (int j = columns.begin; j < columns.end; ++j)
            sum += tap(taps, taps_y * taps_x, correlate, first_tap + j * up_x) * widen(source[Index(j) * depth]);
    }
    store(y[index], gain * sum);
}
