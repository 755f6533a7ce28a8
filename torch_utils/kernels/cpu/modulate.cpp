// A `Finish` and its gradient, each in one pass over channels-last images, and the sums that demodulation needs.
#include "finish.h"

namespace {

int64_t grain_in_rows(const Images& x) { return divide_up(kPointwiseGrain, x.width * x.channels); }

// Calls body(channel, lanes, first, last) to cover a row. A vector of channels goes along a few columns at a time, so
// its factors and sums stay in registers while memory is still read nearly in order.
template <class Body>
inline void for_runs(const Images& x, Body body) {
    const int64_t run = std::max<int64_t>(1024 / x.channels, 4);
    for (int64_t first = 0; first < x.width; first += run)
        for_vectors(x.channels,
                    [&](int64_t c, int64_t lanes) { body(c, lanes, first, std::min(first + run, x.width)); });
}

// With d the gradient ahead of the curve, dx = d * scale. `sums` [N, kKinds, C] gets the gradients for the scale, the
// strength, the bias and, if kFromOutput, the styles. They are added up row by row, in one order for any threads.
template <bool kFromOutput>
void differentiate(const Threads& threads, const Images& dy, const Images* y, const Images* x, const Finish& finish,
                   const Images& dx, Real* sums) {
    constexpr int kKinds = kFromOutput ? 4 : 3;
    const int64_t channels = dx.channels, vectors = divide_up(channels, kVectorLanes);
    std::vector<Vector> row_sums(dx.count * dx.height * vectors * kKinds);
    prefer_huge_pages(dx);
    threads.parallel_for(dx.count * dx.height, grain_in_rows(dx), [&](int64_t begin, int64_t end) {
        const Curve curve(finish);
        for (int64_t line = begin; line < end; ++line) {
            const int64_t image = line / dx.height, row = line % dx.height;
            const Stored *const given = dy.at(image, row, 0), *const output = y ? y->at(image, row, 0) : nullptr;
            const Stored* const input = kFromOutput ? nullptr : x->at(image, row, 0);
            Stored* const target = dx.at(image, row, 0);
            for_runs(dx, [&](int64_t c, int64_t lanes, int64_t first, int64_t last) {
                const Vector scale = load(finish.scale + image * channels + c, lanes);
                const Vector style = finish.styles.at(image * channels + c, lanes);
                const Vector limit = magnitude(style) * Real(finish.clamp);
                Vector total[kKinds] = {};
                for (int64_t column = first, at = first * channels + c; column < last; ++column, at += channels) {
                    const Vector grad = load(given + at, lanes), result = output ? load(output + at, lanes) : Vector{};
                    const Vector d = output ? curve.gradient(grad * style, style < 0 ? -result : result, limit) : grad;
                    if constexpr (kFromOutput) {
                        total[0] += magnitude(result) >= limit ? Vector{} : grad * result;
                        total[3] += grad * result;
                    } else {
                        total[0] += d * load(input + at, lanes);
                    }
                    total[1] += d * finish.raw_noise_at(image, row, column), total[2] += d;
                    store(target + at, d * scale, lanes);
                }
                UNROLL for (int kind = 0; kind < kKinds; ++kind)
                    row_sums[(line * vectors + c / kVectorLanes) * kKinds + kind] += total[kind];
            });
        }
    });
    for (int64_t image = 0; image < dx.count; ++image)
        for_vectors(channels, [&](int64_t c, int64_t lanes) {
            Vector total[kKinds] = {};
            for (int64_t line = image * dx.height; line < (image + 1) * dx.height; ++line)
                UNROLL for (int kind = 0; kind < kKinds; ++kind)
                    total[kind] += row_sums[(line * vectors + c / kVectorLanes) * kKinds + kind];
            if constexpr (kFromOutput) {  // torch_utils/ops/_fused.py derives this.
                total[0] -= Real(finish.strength) * total[1] + finish.bias_at(c, lanes) * total[2];
                total[0] /= load(finish.scale + image * channels + c, lanes);
                total[3] /= finish.styles.at(image * channels + c, lanes);
            }
            UNROLL for (int kind = 0; kind < kKinds; ++kind)
                store(sums + (image * kKinds + kind) * channels + c, total[kind], lanes);
        });
}

}  // namespace

EXPORT Status modulate(const Threads* threads, const Images* x, const Finish* finish, const Images* y) try {
    prefer_huge_pages(*y);
    threads->parallel_for(x->count * x->height, grain_in_rows(*x), [&](int64_t begin, int64_t end) {
        const Curve curve(*finish);
        const int64_t channels = x->channels;
        for (int64_t line = begin; line < end; ++line) {
            const int64_t image = line / x->height, row = line % x->height;
            const Stored* const source = x->at(image, row, 0);
            Stored* const target = y->at(image, row, 0);
            for_runs(*x, [&](int64_t c, int64_t lanes, int64_t first, int64_t last) {
                const Vector scale = load(finish->scale + image * channels + c, lanes),
                             bias = finish->bias_at(c, lanes);
                const Vector style = finish->styles.at(image * channels + c, lanes);
                for (int64_t column = first, at = first * channels + c; column < last; ++column, at += channels) {
                    const Vector offset = bias + finish->noise_at(image, row, column);
                    store(target + at, style * curve(load(source + at, lanes) * scale + offset), lanes);
                }
            });
        }
    });
    return kDone;
} catch (...) {
    return failure();
}

// Without `x`, the sums are found from `y`. Without `y`, there is no curve.
EXPORT Status modulate_gradient(const Threads* threads, const Images* dy, const Images* y, const Images* x,
                                const Finish* finish, const Images* dx, Real* sums) try {
    (x ? differentiate<false> : differentiate<true>)(*threads, *dy, y, x, *finish, *dx, sums);
    return kDone;
} catch (...) {
    return failure();
}

// For demodulation: energy[i] = the sum of the squares of weight[9 * i] to weight[9 * i + 8].
EXPORT Status kernel_energy(const Threads* threads, int64_t count, const Real* weight, Real* energy) try {
    threads->parallel_for(count, kPointwiseGrain, [=](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
            Real sum = 0;
            UNROLL for (int tap = 0; tap < 9; ++tap) sum += weight[9 * i + tap] * weight[9 * i + tap];
            energy[i] = sum;
        }
    });
    return kDone;
} catch (...) {
    return failure();
}
