// Upsample, filter and downsample with a short filter. A thread keeps a tile of outputs in registers and streams the
// inputs under it past them, so there is no shared memory and no barrier; the L1 cache serves the overlap of tiles.
//
// A pixel is `depth` packets of kCount channels. Planar images have one of 1, and lanes run along a row. In
// channels-last images the lanes run along the channels, and each moves up to 16 bytes.
//
// Constants: In, Out, kCount, kPlanar, kRows, kColumns, kThreads, and the macros AXIS_X and AXIS_Y.

using X = AXIS_X;
using Y = AXIS_Y;

extern "C" __global__ void __launch_bounds__(kThreads)
    upfirdn2d(const Packet<In, kCount>* __restrict__ x, const Real* __restrict__ taps,
              Packet<Out, kCount>* __restrict__ y, Index images, int depth, int in_height, int in_width,
              int out_height, int out_width, int pad_top, int pad_left, int correlate, Real gain) {
    if (kPlanar) depth = 1;  // Lets the compiler see that it is.
    const int tiles_across = (out_width + kColumns - 1) / kColumns, tiles_down = (out_height + kRows - 1) / kRows;
    Index rest = Index(blockIdx.x) * kThreads + threadIdx.x;
    const int packet = rest % depth;
    const int left = (rest /= depth) % tiles_across * kColumns;
    const int top = (rest /= tiles_across) % tiles_down * kRows;
    const Index image = rest / tiles_down;
    if (image >= images) return;

    Real weights[Y::taps * X::taps];
#pragma unroll
    for (int k = 0; k < Y::taps * X::taps; ++k) weights[k] = tap(taps, Y::taps * X::taps, correlate, k);

    const int row = Y::first_input(top, pad_top), column = X::first_input(left, pad_left);
    const auto* source = x + ((image * in_height + row) * in_width + column) * depth + packet;
    Real sums[kRows][kColumns][kCount] = {};
#pragma unroll
    for (int i = 0; i < Y::inputs<kRows>; ++i, source += Index(in_width) * depth) {
#pragma unroll
        for (int j = 0; j < X::inputs<kColumns>; ++j) {
            Packet<In, kCount> pixel{};
            if (unsigned(row + i) < unsigned(in_height) && unsigned(column + j) < unsigned(in_width))
                pixel = source[j * depth];
            Y::spread<kRows>(i, [&](int m, int ky) {
                X::spread<kColumns>(j, [&](int n, int kx) {
#pragma unroll
                    for (int c = 0; c < kCount; ++c) sums[m][n][c] += weights[ky * X::taps + kx] * widen(pixel.item[c]);
                });
            });
        }
    }

    auto* target = y + ((image * out_height + top) * out_width + left) * depth + packet;
#pragma unroll
    for (int m = 0; m < kRows; ++m, target += Index(out_width) * depth) {
#pragma unroll
        for (int n = 0; n < kColumns; ++n) {
            Packet<Out, kCount> pixel;
#pragma unroll
            for (int c = 0; c < kCount; ++c) store(pixel.item[c], gain * sums[m][n][c]);
            if (top + m < out_height && left + n < out_width) target[n * depth] = pixel;
        }
    }
}
