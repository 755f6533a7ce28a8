// Convolution as products of transformed tiles (Lavin and Gray 2016). Along one axis,
//     y = moments(evaluate(w) * kScale * spread(x))
// which is Toom-Cook's product of two polynomials, transposed. `moments` is the adjoint of `evaluate`, so the same
// three transforms give the weight's gradient:
//     dw = moments(evaluate(dy) * kScale * spread(x))
#pragma once

#include "vector.h"

// Four outputs of three taps from six products. In two dimensions that is a quarter of the direct form's.
struct ThreeTaps {
    static constexpr int kTaps = 3, kOutputs = 4, kPoints = 6, kStride = 1;

    // The points are 0, a, -a, b, -b and infinity. These round three times less than the usual a = 1 and b = 2.
    static constexpr Real a = 0.625, b = 1.5, aa = a * a, bb = b * b;
    static constexpr Real kScale[kPoints] = {1 / (aa * bb),
                                             1 / (2 * aa * (aa - bb)),
                                             1 / (2 * aa * (aa - bb)),
                                             1 / (2 * bb * (bb - aa)),
                                             1 / (2 * bb * (bb - aa)),
                                             1};

    // Each point's Lagrange polynomial, with the inputs in place of the powers.
    static void spread(const Vector (&x)[kPoints], Vector (&v)[kPoints]) {
        v[0] = x[4] - (aa + bb) * x[2] + aa * bb * x[0];
        v[5] = x[5] - (aa + bb) * x[3] + aa * bb * x[1];
        const Vector even_a = x[4] - bb * x[2], odd_a = x[3] - bb * x[1];
        const Vector even_b = x[4] - aa * x[2], odd_b = x[3] - aa * x[1];
        v[1] = even_a + a * odd_a, v[2] = even_a - a * odd_a;
        v[3] = even_b + b * odd_b, v[4] = even_b - b * odd_b;
    }

    // A polynomial of three or four coefficients, at each point.
    template <int kCount>
    static void evaluate(const Vector (&c)[kCount], Vector (&v)[kPoints]) {
        const Vector even_a = c[0] + aa * c[2], even_b = c[0] + bb * c[2];
        Vector odd_a = c[1], odd_b = c[1];
        if constexpr (kCount == 4) odd_a += aa * c[3], odd_b += bb * c[3];
        v[0] = c[0], v[5] = c[kCount - 1];
        v[1] = even_a + a * odd_a, v[2] = even_a - a * odd_a;
        v[3] = even_b + b * odd_b, v[4] = even_b - b * odd_b;
    }

    template <int kCount>
    static void moments(const Vector (&v)[kPoints], Vector (&c)[kCount]) {
        const Vector even_a = v[1] + v[2], odd_a = v[1] - v[2], even_b = v[3] + v[4], odd_b = v[3] - v[4];
        c[0] = v[0] + even_a + even_b;
        c[1] = a * odd_a + b * odd_b;
        c[2] = aa * even_a + bb * even_b;
        if constexpr (kCount == 4) c[3] = a * aa * odd_a + b * bb * odd_b;
        c[kCount - 1] += v[5];
    }
};

// Two outputs of three taps, two inputs apart, from five products: the outer taps share one. Only the weight's gradient
// uses this. PyTorch's other two partial derivatives are nearly as fast.
struct StridedTaps {
    static constexpr int kTaps = 3, kOutputs = 2, kPoints = 5, kStride = 2;
    static constexpr Real kScale[kPoints] = {1, 1, 1, 1, 1};

    static void spread(const Vector (&x)[kPoints], Vector (&v)[kPoints]) {
        v[0] = x[0] - x[2], v[1] = x[2], v[2] = x[4] - x[2], v[3] = x[1], v[4] = x[3];
    }

    template <int>
    static void evaluate(const Vector (&dy)[kOutputs], Vector (&v)[kPoints]) {
        v[0] = v[3] = dy[0], v[1] = dy[0] + dy[1], v[2] = v[4] = dy[1];
    }

    template <int>
    static void moments(const Vector (&v)[kPoints], Vector (&dw)[kTaps]) {
        dw[0] = v[0] + v[1], dw[1] = v[3] + v[4], dw[2] = v[1] + v[2];
    }
};

// A 1x1 convolution is a matrix product as it stands.
struct OneTap {
    static constexpr int kTaps = 1, kOutputs = 1, kPoints = 1, kStride = 1;
    static constexpr Real kScale[kPoints] = {1};

    static void spread(const Vector (&x)[1], Vector (&v)[1]) { v[0] = x[0]; }

    template <int>
    static void evaluate(const Vector (&c)[1], Vector (&v)[1]) {
        v[0] = c[0];
    }

    template <int>
    static void moments(const Vector (&v)[1], Vector (&c)[1]) {
        c[0] = v[0];
    }
};

// Transforms the square get(row, column) along both axes, and hands the result to put(row, column, value).
template <int kIn, int kOut, void (*kTransform)(const Vector (&)[kIn], Vector (&)[kOut]), class Get, class Put>
inline void along_both_axes(Get get, Put put) {
    Vector halfway[kOut][kIn];
    for (int column = 0; column < kIn; ++column) {
        Vector in[kIn], out[kOut];
#pragma GCC unroll 6
        for (int row = 0; row < kIn; ++row) in[row] = get(row, column);
        kTransform(in, out);
#pragma GCC unroll 6
        for (int row = 0; row < kOut; ++row) halfway[row][column] = out[row];
    }
    for (int row = 0; row < kOut; ++row) {
        Vector out[kOut];
        kTransform(halfway[row], out);
#pragma GCC unroll 6
        for (int column = 0; column < kOut; ++column) put(row, column, out[column]);
    }
}
