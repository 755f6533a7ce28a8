// What follows a modulated convolution: styles * clip(gain * lrelu(x * scale + strength * noise + bias)).
#pragma once

#include <cmath>

#include "pixel.h"

// The next layer's styles [N, C], or null for ones. They are kept away from zero, because gradients divide by them.
struct Styles {
    const Real* data;
    double least;

    Vector at(int64_t plane, int64_t lanes) const {
        if (!data) return Vector{} + 1;
        const Vector styles = load(data + plane, lanes);
        return magnitude(styles) < Real(least) ? Vector{} + Real(least) : styles;
    }
};

// Mirrored by `finish` in library.py. Any of the tensors may be null.
struct Finish {
    const Real* scale;   // [N, C]
    Tensor<Real> noise;  // [N, 1, H, W]
    double strength;
    const Real* bias;  // [C]
    double slope, gain, clamp;
    Styles styles;

    bool only_scales() const {
        return !noise.data && !bias && !styles.data && slope == 1 && gain == 1 && std::isinf(clamp);
    }

    Vector scale_at(int64_t plane, int64_t lanes) const { return scale ? load(scale + plane, lanes) : Vector{} + 1; }

    Vector bias_at(int64_t channel, int64_t lanes) const { return bias ? load(bias + channel, lanes) : Vector{}; }

    Real raw_noise_at(int64_t image, int64_t row, int64_t column) const {
        return noise.data ? *noise.at(image, row, column) : 0;
    }

    Real noise_at(int64_t image, int64_t row, int64_t column) const {
        return Real(strength) * raw_noise_at(image, row, column);
    }
};

// A leaky ReLU whose slope is at least 0, so that its output tells which slope made it.
class Curve {
public:
    Curve(double slope, double gain, double clamp) : slope_(slope), gain_(gain), clamp_(clamp) {}
    explicit Curve(const Finish& finish) : Curve(finish.slope, finish.gain, finish.clamp) {}

    Vector operator()(Vector value) const { return clipped(leaky(value, slope_) * gain_, clamp_); }

    Vector gradient(Vector dy, Vector y) const { return gradient(dy, y, Vector{} + clamp_); }

    // For a `y` that has been scaled since, so that it is clamped at `limit`.
    Vector gradient(Vector dy, Vector y, Vector limit) const {
        const Vector steep = dy * gain_, passed = y * gain_ > 0 ? steep : steep * slope_;
        return magnitude(y) >= limit ? Vector{} : passed;
    }

private:
    const Real slope_, gain_, clamp_;
};
