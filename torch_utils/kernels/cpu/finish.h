// What follows a modulated convolution: clip(gain * lrelu(x * scale + strength * noise + bias)).
#pragma once

#include "pixel.h"

// Mirrored by `Finish` in library.py. Any of the tensors may be null.
struct Finish {
    const Real* scale;   // [N, C]
    Tensor<Real> noise;  // [N, 1, H, W]
    double strength;
    const Real* bias;  // [C]
    double slope, gain, clamp;

    Real raw_noise_at(int64_t image, int64_t row, int64_t column) const {
        return noise.data ? *noise.at(image, row, column) : 0;
    }

    Real noise_at(int64_t image, int64_t row, int64_t column) const {
        return Real(strength) * raw_noise_at(image, row, column);
    }
};

// A leaky ReLU whose slope is at least 0, so that its output tells which slope made it. It takes scalars and vectors.
class Curve {
public:
    Curve(double slope, double gain, double clamp) : slope_(slope), gain_(gain), clamp_(clamp) {}
    explicit Curve(const Finish& finish) : Curve(finish.slope, finish.gain, finish.clamp) {}

    template <class T>
    T operator()(T value) const {
        return clipped(leaky(value, slope_) * gain_, clamp_);
    }

    template <class T>
    T gradient(T dy, T y) const {
        const T steep = dy * gain_, passed = y * gain_ > 0 ? steep : steep * slope_;
        return (y < 0 ? -y : y) >= clamp_ ? T{} : passed;
    }

private:
    const Real slope_, gain_, clamp_;
};
