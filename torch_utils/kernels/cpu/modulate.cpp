// A `Finish` and its gradient, each in one pass over channels-last images.
#include "finish.h"

namespace {

// Calls body(channel, lanes) for each vector of a pixel.
template <class Body>
inline void for_vectors(int64_t channels, Body body) {
    int64_t channel = 0;
    for (; channel + kVectorLanes <= channels; channel += kVectorLanes) body(channel, kVectorLanes);
    if (channel < channels) body(channel, channels - channel);
}

int64_t grain_in_rows(const Images& x) { return divide_up(kPointwiseGrain, x.width * x.channels); }

}  // namespace

EXPORT int32_t modulate(const Threads* threads, const Images* x, const Finish* finish, const Images* y) {
    prefer_huge_pages(*y);
    return threads->parallel_for(x->count * x->height, grain_in_rows(*x), [&](int64_t begin, int64_t end) {
        const Curve curve(*finish);
        const int64_t channels = x->channels;
        const Real* const bias = finish->bias;
        for (int64_t line = begin; line < end; ++line) {
            const int64_t image = line / x->height, row = line % x->height;
            const Real* const scale = finish->scale + image * channels;
            for (int64_t column = 0; column < x->width; ++column) {
                const Stored* const source = x->at(image, row, column);
                Stored* const target = y->at(image, row, column);
                const Real noise = finish->noise_at(image, row, column);
                for_vectors(channels, [&](int64_t c, int64_t lanes) {
                    const Vector offset = (bias ? load(bias + c, lanes) : Vector{}) + noise;
                    store(target + c, curve(load(source + c, lanes) * load(scale + c, lanes) + offset), lanes);
                });
            }
        }
    });
}

// With d the gradient ahead of the curve, dx = d * scale. `sums` [N, H, 3, C] gets each row's sums of d * x, d * noise
// and d. Without `y`, there is no curve.
EXPORT int32_t modulate_gradient(const Threads* threads, const Images* dy, const Images* y, const Images* x,
                                 const Finish* finish, const Images* dx, Real* sums) {
    prefer_huge_pages(*dx);
    return threads->parallel_for(x->count * x->height, grain_in_rows(*x), [&](int64_t begin, int64_t end) {
        const Curve curve(*finish);
        const int64_t channels = x->channels;
        std::vector<Vector> totals(3 * divide_up(channels, kVectorLanes));
        for (int64_t line = begin; line < end; ++line) {
            const int64_t image = line / x->height, row = line % x->height;
            const Real* const scale = finish->scale + image * channels;
            std::fill(totals.begin(), totals.end(), Vector{});
            for (int64_t column = 0; column < x->width; ++column) {
                const Stored *const grad = dy->at(image, row, column), *const input = x->at(image, row, column);
                const Stored* const output = y ? y->at(image, row, column) : nullptr;
                Stored* const target = dx->at(image, row, column);
                const Real noise = finish->raw_noise_at(image, row, column);
                Vector* total = totals.data();
                for_vectors(channels, [&](int64_t c, int64_t lanes) {
                    Vector d = load(grad + c, lanes);
                    if (output) d = curve.gradient(d, load(output + c, lanes));
                    *total++ += d * load(input + c, lanes);
                    *total++ += d * noise;
                    *total++ += d;
                    store(target + c, d * load(scale + c, lanes), lanes);
                });
            }
            const Vector* total = totals.data();
            for_vectors(channels, [&](int64_t c, int64_t lanes) {
                for (int kind = 0; kind < 3; ++kind) store(sums + (line * 3 + kind) * channels + c, *total++, lanes);
            });
        }
    });
}
