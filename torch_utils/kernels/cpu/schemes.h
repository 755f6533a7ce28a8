// Ways to convolve a small patch with fewer products than the direct form needs. Along one axis, each computes
//     y = collect_y(spread_w(w) * spread_x(x))
// where `*` multiplies at each of a few points, and the other three are linear transforms. Each `collect` is the
// adjoint of the `spread` of the same name, so the gradients are
//     dx = collect_x(spread_w(w) * spread_y(dy))   and   dw = collect_w(spread_x(x) * spread_y(dy)).
// Applied along both axes and summed over channels, the products at one point form a matrix product.
#pragma once

#include <array>

#include "pixel.h"

// A patch reads kInputs pixels and makes kOutputs. The next one starts kInputStep and kOutputStep pixels further on.
template <int kTapCount, int kOutputCount, int kPointCount, int kStride = 1>
struct Geometry {
    static constexpr int kTaps = kTapCount, kOutputs = kOutputCount, kInputs = (kOutputs - 1) * kStride + kTaps;
    static constexpr int kOutputStep = kOutputs, kInputStep = kOutputs * kStride;
    static constexpr int kPoints = kPointCount, kWeightPoints = kPoints;  // Points may share a weight.
    static constexpr int kSplit = 1;  // Into how many parts each axis's transform cuts the channels.

    static constexpr int weight_point(int point) { return point; }
};

// Winograd's method for three taps (Lavin and Gray 2016), which is Toom and Cook's product of polynomials, transposed.
// The polynomials are evaluated at 0, at plus and minus each of Points::kValues, and at infinity.
template <class Points, int kPairs = Points::kValues.size()>
struct Winograd : Geometry<3, 2 * kPairs, 2 * kPairs + 2> {
    static constexpr int kSize = 2 * kPairs + 2, kLast = kSize - 1;

    // Each point's Lagrange polynomial, with the inputs in place of the powers.
    INLINE static void spread_x(const Vector (&x)[kSize], Vector (&v)[kSize]) {
        v[0] = weighted<kPairs + 1>(kRoots[kPairs], x), v[kLast] = weighted<kPairs + 1>(kRoots[kPairs], x + 1);
        UNROLL for (int i = 0; i < kPairs; ++i)
            butterfly(weighted<kPairs>(kRoots[i], x + 2), weighted<kPairs>(kRoots[i], x + 1), i, v);
    }

    INLINE static void collect_x(const Vector (&v)[kSize], Vector (&x)[kSize]) {
        UNROLL for (int k = 0; k <= kPairs; ++k)
            x[2 * k] = kRoots[kPairs][k] * v[0], x[2 * k + 1] = kRoots[kPairs][k] * v[kLast];
        UNROLL for (int i = 0; i < kPairs; ++i) {
            const Vector even = v[2 * i + 1] + v[2 * i + 2], odd = v[2 * i + 1] - v[2 * i + 2];
            UNROLL for (int k = 0; k < kPairs; ++k)
                x[2 * k + 2] += kRoots[i][k] * even, x[2 * k + 1] += kRoots[i][k] * Points::kValues[i] * odd;
        }
    }

    INLINE static void spread_y(const Vector (&y)[2 * kPairs], Vector (&v)[kSize]) { evaluate(y, v); }
    INLINE static void collect_y(const Vector (&v)[kSize], Vector (&y)[2 * kPairs]) { moments(v, y); }

    INLINE static void spread_w(const Vector (&w)[3], Vector (&v)[kSize]) {
        evaluate(w, v);
        UNROLL for (int i = 0; i < kSize; ++i) v[i] *= kScales[i];
    }

    INLINE static void collect_w(const Vector (&v)[kSize], Vector (&w)[3]) {
        Vector scaled[kSize];
        UNROLL for (int i = 0; i < kSize; ++i) scaled[i] = v[i] * kScales[i];
        moments(scaled, w);
    }

private:
    using Coefficients = std::array<Real, kPairs + 1>;

    // Entry i holds the product of (t - p^2) over all values p but the i-th, lowest power first. The last leaves none
    // out.
    static constexpr auto kRoots = [] {
        std::array<Coefficients, kPairs + 1> result{};
        for (int i = 0; i <= kPairs; ++i) {
            result[i][0] = 1;
            for (int j = 0; j < kPairs; ++j)
                for (int k = kPairs; j != i && k >= 0; --k)
                    result[i][k] = (k ? result[i][k - 1] : 0) - Points::kValues[j] * Points::kValues[j] * result[i][k];
        }
        return result;
    }();

    // The denominators of the Lagrange polynomials, inverted.
    static constexpr auto kScales = [] {
        std::array<Real, kSize> result{};
        result[0] = 1 / kRoots[kPairs][0], result[kLast] = 1;
        for (int i = 0; i < kPairs; ++i) {
            const Real square = Points::kValues[i] * Points::kValues[i];
            Real product = 2 * square;
            for (int j = 0; j < kPairs; ++j) product *= j == i ? 1 : square - Points::kValues[j] * Points::kValues[j];
            result[2 * i + 1] = result[2 * i + 2] = 1 / product;
        }
        return result;
    }();

    static constexpr Real power(int pair, int exponent) {
        Real result = 1;
        for (int i = 0; i < exponent; ++i) result *= Points::kValues[pair];
        return result;
    }

    // The sum over every second element of x. The last coefficient is 1.
    template <int kCount>
    INLINE static Vector weighted(const Coefficients& coefficients, const Vector* x) {
        Vector sum = x[2 * kCount - 2];
        UNROLL for (int k = 0; k < kCount - 1; ++k) sum += coefficients[k] * x[2 * k];
        return sum;
    }

    INLINE static void butterfly(Vector even, Vector odd, int pair, Vector (&v)[kSize]) {
        v[2 * pair + 1] = even + Points::kValues[pair] * odd, v[2 * pair + 2] = even - Points::kValues[pair] * odd;
    }

    // The polynomial with coefficients c, at each point.
    template <int kCount>
    INLINE static void evaluate(const Vector (&c)[kCount], Vector (&v)[kSize]) {
        v[0] = c[0], v[kLast] = c[kCount - 1];
        UNROLL for (int i = 0; i < kPairs; ++i) {
            Vector halves[2] = {c[0], c[1]};
            UNROLL for (int k = 2; k < kCount; ++k) halves[k % 2] += power(i, k - k % 2) * c[k];
            butterfly(halves[0], halves[1], i, v);
        }
    }

    // The adjoint of `evaluate`.
    template <int kCount>
    INLINE static void moments(const Vector (&v)[kSize], Vector (&c)[kCount]) {
        UNROLL for (int i = 0; i < kPairs; ++i) {
            const Vector halves[2] = {v[2 * i + 1] + v[2 * i + 2], v[2 * i + 1] - v[2 * i + 2]};
            UNROLL for (int k = 0; k < kCount; ++k)
                c[k] = i ? c[k] + power(i, k) * halves[k % 2] : power(i, k) * halves[k % 2];
        }
        c[0] += v[0], c[kCount - 1] += v[kLast];
    }
};

// Each set of points has the least rounding error that a search found. The second's is four times that of the first.
struct TwoPairs {
    static constexpr std::array<Real, 2> kValues = {0.625, 1.5};
};
struct ThreePairs {
    static constexpr std::array<Real, 3> kValues = {1, 0.5, 2};
};

using FourOutputs = Winograd<TwoPairs>;   // In two dimensions, 2.25 products for each pixel instead of 9.
using SixOutputs = Winograd<ThreePairs>;  // 1.78 products.

// Three taps at a stride of 2, with 5.06 products for each output pixel instead of 9. The outer taps meet the even
// inputs, by Winograd's method at the points a, -a, b, -b and infinity. The middle tap meets the four odd ones
// directly.
struct Strided : Geometry<3, 4, 9, 2> {
    static constexpr int kWeightPoints = 6;
    static constexpr Real a = 0.375, b = 1.25, aa = a * a, bb = b * b;
    static constexpr Real kScaleA = 1 / (2 * a * (aa - bb)), kScaleB = 1 / (2 * b * (bb - aa));

    static constexpr int weight_point(int point) { return std::min(point, 5); }

    INLINE static void spread_x(const Vector (&x)[9], Vector (&v)[9]) {
        const Vector even_a = x[4] - bb * x[0], odd_a = x[6] - bb * x[2];
        const Vector even_b = x[4] - aa * x[0], odd_b = x[6] - aa * x[2];
        v[0] = a * even_a + odd_a, v[1] = a * even_a - odd_a;
        v[2] = b * even_b + odd_b, v[3] = b * even_b - odd_b;
        v[4] = x[8] - (aa + bb) * x[4] + aa * bb * x[0];
        UNROLL for (int i = 0; i < 4; ++i) v[5 + i] = x[2 * i + 1];
    }

    INLINE static void collect_x(const Vector (&v)[9], Vector (&x)[9]) {
        const Vector even_a = v[0] + v[1], odd_a = v[0] - v[1], even_b = v[2] + v[3], odd_b = v[2] - v[3];
        x[0] = aa * bb * v[4] - a * bb * even_a - b * aa * even_b;
        x[2] = -bb * odd_a - aa * odd_b;
        x[4] = a * even_a + b * even_b - (aa + bb) * v[4];
        x[6] = odd_a + odd_b, x[8] = v[4];
        UNROLL for (int i = 0; i < 4; ++i) x[2 * i + 1] = v[5 + i];
    }

    INLINE static void spread_y(const Vector (&y)[4], Vector (&v)[9]) {
        const Vector even_a = y[0] + aa * y[2], odd_a = y[1] + aa * y[3];
        const Vector even_b = y[0] + bb * y[2], odd_b = y[1] + bb * y[3];
        v[0] = even_a + a * odd_a, v[1] = even_a - a * odd_a;
        v[2] = even_b + b * odd_b, v[3] = even_b - b * odd_b;
        v[4] = y[3];
        UNROLL for (int i = 0; i < 4; ++i) v[5 + i] = y[i];
    }

    INLINE static void collect_y(const Vector (&v)[9], Vector (&y)[4]) {
        const Vector even_a = v[0] + v[1], odd_a = v[0] - v[1], even_b = v[2] + v[3], odd_b = v[2] - v[3];
        y[0] = v[5] + even_a + even_b;
        y[1] = v[6] + a * odd_a + b * odd_b;
        y[2] = v[7] + aa * even_a + bb * even_b;
        y[3] = v[8] + v[4] + a * aa * odd_a + b * bb * odd_b;
    }

    INLINE static void spread_w(const Vector (&w)[3], Vector (&v)[6]) {
        v[0] = kScaleA * (w[0] + a * w[2]), v[1] = kScaleA * (w[0] - a * w[2]);
        v[2] = kScaleB * (w[0] + b * w[2]), v[3] = kScaleB * (w[0] - b * w[2]);
        v[4] = w[2], v[5] = w[1];
    }

    INLINE static void collect_w(const Vector (&v)[6], Vector (&w)[3]) {
        w[0] = kScaleA * (v[0] + v[1]) + kScaleB * (v[2] + v[3]);
        w[1] = v[5];
        w[2] = a * kScaleA * (v[0] - v[1]) + b * kScaleB * (v[2] - v[3]) + v[4];
    }
};

// A scheme's transposed convolution. The outputs of neighbouring patches overlap, and are added.
template <class Scheme>
struct Transposed : Scheme {
    static constexpr int kInputs = Scheme::kOutputs, kInputStep = Scheme::kOutputStep;
    static constexpr int kOutputs = Scheme::kInputs, kOutputStep = Scheme::kInputStep;

    INLINE static void spread_x(const Vector (&x)[kInputs], Vector (&v)[Scheme::kPoints]) { Scheme::spread_y(x, v); }
    INLINE static void collect_y(const Vector (&v)[Scheme::kPoints], Vector (&y)[kOutputs]) { Scheme::collect_x(v, y); }
};

// A 1x1 convolution is a matrix product as it stands.
struct OneTap : Geometry<1, 1, 1> {
    INLINE static void spread_x(const Vector (&x)[1], Vector (&v)[1]) { v[0] = x[0]; }
    INLINE static void spread_w(const Vector (&w)[1], Vector (&v)[1]) { v[0] = w[0]; }
    INLINE static void collect_y(const Vector (&v)[1], Vector (&y)[1]) { y[0] = v[0]; }
};

// A 1x1 convolution of two pixels, with seven products of half the channels instead of eight (Strassen 1969). Applied
// along both axes, that saves 23%. x and y are indexed by [pixel][half], and w by [input half][output half].
struct Strassen : Geometry<1, 2, 7> {
    static constexpr int kSplit = 2;

    INLINE static void spread_x(const Vector (&x)[4], Vector (&v)[7]) {
        v[0] = x[0] + x[3], v[1] = x[2] + x[3], v[2] = x[0], v[3] = x[3];
        v[4] = x[0] + x[1], v[5] = x[2] - x[0], v[6] = x[1] - x[3];
    }

    INLINE static void spread_w(const Vector (&w)[4], Vector (&v)[7]) {
        v[0] = w[0] + w[3], v[1] = w[0], v[2] = w[1] - w[3], v[3] = w[2] - w[0];
        v[4] = w[3], v[5] = w[0] + w[1], v[6] = w[2] + w[3];
    }

    INLINE static void collect_y(const Vector (&v)[7], Vector (&y)[4]) {
        y[0] = v[0] + v[3] + (v[6] - v[4]), y[1] = v[2] + v[4];
        y[2] = v[1] + v[3], y[3] = v[0] + v[2] + (v[5] - v[1]);
    }
};

// Transforms the square get(row, column) along both axes, and hands the result to put(row, column, value).
template <int kIn, int kOut, void (*kTransform)(const Vector (&)[kIn], Vector (&)[kOut]), class Get, class Put>
INLINE void along_both_axes(Get get, Put put) {
    Vector halfway[kOut][kIn];
    UNROLL for (int column = 0; column < kIn; ++column) {
        Vector in[kIn], out[kOut];
        UNROLL for (int row = 0; row < kIn; ++row) in[row] = get(row, column);
        kTransform(in, out);
        UNROLL for (int row = 0; row < kOut; ++row) halfway[row][column] = out[row];
    }
    UNROLL for (int row = 0; row < kOut; ++row) {
        Vector out[kOut];
        kTransform(halfway[row], out);
        UNROLL for (int column = 0; column < kOut; ++column) put(row, column, out[column]);
    }
}

// The products for each pair of channels, if patches of this side cover an image.
inline double products(int64_t side, const Images& image) {
    return (side + 2) * (side + 2) * divide_up(image.height, side) * divide_up(image.width, side);
}

// Whether patches of six pixels save enough products to make up for their larger transforms.
inline bool suits_six(const Images& image, int64_t other_channels) {
    return std::min(image.channels, other_channels) >= 64 && products(6, image) < 0.9 * products(4, image);
}
