// Bias, leaky ReLU, gain and clamp in one pass over dense memory.
#include "finish.h"

// Element i belongs to channel i / stride % channels. `bias` may be null.
EXPORT Status bias_act(const Threads* threads, int64_t size, const Stored* x, const Real* bias, int64_t channels,
                       int64_t stride, double slope, double gain, double clamp, Stored* y) try {
    prefer_huge_pages(y, size * sizeof *y);
    // Where every element has another channel, the bias is repeated until it fills whole vectors.
    std::vector<Real> pattern;
    if (bias && stride == 1) do {
            pattern.insert(pattern.end(), bias, bias + channels);
        } while (pattern.size() % kVectorLanes && int64_t(pattern.size()) < size);
    const int64_t run = !bias ? size : stride == 1 ? pattern.size() : stride;
    threads->parallel_for(size, kPointwiseGrain, [&](int64_t begin, int64_t end) {
        const Curve curve(slope, gain, clamp);
        for (int64_t start = begin - begin % run; start < end; start += run) {
            const int64_t from = std::max(start, begin), length = std::min(start + run, end) - from;
            const Stored* const source = x + from;
            Stored* const target = y + from;
            if (pattern.empty()) {
                const Real offset = bias ? bias[start / stride % channels] : 0;
                for_vectors(length, [&](int64_t i, int64_t lanes) {
                    store(target + i, curve(load(source + i, lanes) + offset), lanes);
                });
            } else {
                const Real* const offsets = pattern.data() + (from - start);
                for_vectors(length, [&](int64_t i, int64_t lanes) {
                    store(target + i, curve(load(source + i, lanes) + load(offsets + i, lanes)), lanes);
                });
            }
        }
    });
    return kDone;
} catch (...) {
    return failure();
}

// dx = dy times the slope that produced y.
EXPORT Status bias_act_gradient(const Threads* threads, int64_t size, const Stored* dy, const Stored* y, double slope,
                                double gain, double clamp, Stored* dx) try {
    prefer_huge_pages(dx, size * sizeof *dx);
    threads->parallel_for(size, kPointwiseGrain, [=](int64_t begin, int64_t end) {
        const Curve curve(slope, gain, clamp);
        for_vectors(end - begin, [&](int64_t i, int64_t lanes) {
            store(dx + begin + i, curve.gradient(load(dy + begin + i, lanes), load(y + begin + i, lanes)), lanes);
        });
    });
    return kDone;
} catch (...) {
    return failure();
}
