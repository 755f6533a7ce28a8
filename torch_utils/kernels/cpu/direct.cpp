// Convolution in its direct form, with both of its gradients, for channels-last images of any width and a stride of 1
// or 2. It serves small problems, where PyTorch takes longer to prepare a convolution than to compute it. The pixels
// under the taps are gathered into rows, and the rest is a matrix product.
#include "pixel.h"

namespace {

// Twelve sums fill AVX2's sixteen registers, and hide the latency of wider and narrower units too.
constexpr int kRows = kParts == 1 ? 12 : 6;

// c[row] = sum over k < depth of a[row * row_step + k * depth_step] * b[k * b_step], on top of `c` if kAdds.
// Unlike the loop in product.h, this takes its operands as they lie: small problems would not repay rearranging them.
template <bool kAdds>
inline void multiply(const Real* a, int64_t row_step, int64_t depth_step, const Pixel* b, int64_t b_step, int64_t depth,
                     Pixel* c) {
    Vector sums[kRows * kParts] = {};
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, a += depth_step, b += b_step) {
#pragma GCC unroll 48
        for (int i = 0; i < kRows * kParts; ++i) sums[i] += a[i / kParts * row_step] * b->part[i % kParts];
    }
#pragma GCC unroll 48
    for (int i = 0; i < kRows * kParts; ++i) {
        Vector& target = c[i / kParts].part[i % kParts];
        target = kAdds ? target + sums[i] : sums[i];
    }
}

struct Position {
    int64_t image, top, left;
};

// One axis of a gather: output i * out_step + out_start reads input i * in_step + offsets[t], through tap taps[t].
struct Reach {
    int64_t length, out_start, out_step, in_step;
    std::vector<int64_t> taps, offsets;

    static Reach forward(int64_t length, int64_t taps, int64_t stride, int64_t padding) {
        Reach reach{length, 0, 1, stride, {}, {}};
        for (int64_t tap = 0; tap < taps; ++tap) reach.taps.push_back(tap), reach.offsets.push_back(tap - padding);
        return reach;
    }

    // The transposed convolution, for the outputs at `phase` modulo the stride. Only some of the taps reach those.
    static Reach backward(int64_t length, int64_t taps, int64_t stride, int64_t padding, int64_t phase) {
        Reach reach{divide_up(length - phase, stride), phase, stride, 1, {}, {}};
        for (int64_t tap = (phase + padding) % stride; tap < taps; tap += stride)
            reach.taps.push_back(tap), reach.offsets.push_back((phase + padding - tap) / stride);
        return reach;
    }
};

class Gather {
public:
    Gather(const Images& x, Reach rows, Reach columns)
        : rows(rows),
          columns(columns),
          depth(rows.taps.size() * columns.taps.size() * x.channels),
          pixels(x.count * rows.length * columns.length),
          x_(x),
          zeros_(x.channels) {}

    Position operator[](int64_t pixel) const {
        return {pixel / columns.length / rows.length, pixel / columns.length % rows.length, pixel % columns.length};
    }

    // The pixel after this one, found without dividing.
    void advance(Position& pixel) const {
        if (++pixel.left < columns.length) return;
        pixel.left = 0;
        if (++pixel.top == rows.length) pixel.top = 0, ++pixel.image;
    }

    // Writes the `depth` inputs of one output pixel.
    void read(Position pixel, Real* target) const {
        const int64_t channels = x_.channels;
        for (const int64_t down : rows.offsets)
            for (const int64_t across : columns.offsets) {
                const int64_t y = pixel.top * rows.in_step + down, x = pixel.left * columns.in_step + across;
                const bool is_inside = y >= 0 && y < x_.height && x >= 0 && x < x_.width;
                const Stored* const source = is_inside ? x_.at(pixel.image, y, x) : zeros_.data();
                for_vectors(channels,
                            [&](int64_t c, int64_t lanes) { store(target + c, load(source + c, lanes), lanes); });
                target += channels;
            }
    }

    // Calls body(k, input, tap row, tap column) for each k below `depth`.
    template <class Body>
    void for_terms(Body body) const {
        int64_t k = 0;
        for (const int64_t row : rows.taps)
            for (const int64_t column : columns.taps)
                for (int64_t input = 0; input < x_.channels; ++input) body(k++, input, row, column);
    }

    const Reach rows, columns;
    const int64_t depth, pixels;

private:
    const Images x_;
    const std::vector<Stored> zeros_;
};

constexpr int64_t kGrain = 1 << 20;  // Multiply-adds that make it worth waking another thread.

void apply(const Threads& threads, const Gather& gather, const Weights& weight, const Images& y) {
    const int64_t depth = gather.depth, outputs = y.channels, panels = divide_up(outputs, kLanes);
    std::vector<Pixel> weights(panels * depth);
    gather.for_terms([&](int64_t k, int64_t input, int64_t row, int64_t column) {
        const Real* const taps = &weight.at(0, input, row, column);
        for (int64_t output = 0; output < outputs; ++output)
            reinterpret_cast<Real*>(&weights[output / kLanes * depth + k])[output % kLanes] =
                taps[output * weight.count_stride];
    });
    const int64_t grain = divide_up(kGrain, kRows * kLanes * panels * (depth + kLanes));
    threads.parallel_for(divide_up(gather.pixels, kRows), grain, [&](int64_t begin, int64_t end) {
        std::vector<Real> inputs(kRows * depth);
        Position pixel = gather[begin * kRows];
        for (int64_t first = begin * kRows; first < end * kRows; first += kRows) {
            const int64_t count = std::min<int64_t>(kRows, gather.pixels - first);
            Stored* targets[kRows];
            for (int64_t i = 0; i < count; ++i, gather.advance(pixel)) {
                gather.read(pixel, inputs.data() + i * depth);
                targets[i] = y.at(pixel.image, pixel.top * gather.rows.out_step + gather.rows.out_start,
                                  pixel.left * gather.columns.out_step + gather.columns.out_start);
            }
            for (int64_t panel = 0; panel < panels; ++panel) {
                Pixel sums[kRows];
                multiply<false>(inputs.data(), depth, 1, weights.data() + panel * depth, 1, depth, sums);
                for (int64_t i = 0; i < count; ++i)
                    for_vectors(std::min<int64_t>(kLanes, outputs - panel * kLanes), [&](int64_t c, int64_t lanes) {
                        store(targets[i] + panel * kLanes + c, sums[i].part[c / kVectorLanes], lanes);
                    });
            }
        }
    });
}

Gather forward_gather(const Images& x, const Weights& weight, const Images& y, int64_t stride, int64_t padding) {
    return Gather(x, Reach::forward(y.height, weight.height, stride, padding),
                  Reach::forward(y.width, weight.width, stride, padding));
}

}  // namespace

// Each of these three writes one of x, weight and y, given the other two.

EXPORT Status direct_y(const Threads* threads, const Images* x, const Weights* weight, const Images* y, int64_t stride,
                       int64_t padding) try {
    apply(*threads, forward_gather(*x, *weight, *y, stride, padding), *weight, *y);
    return kDone;
} catch (...) {
    return failure();
}

EXPORT Status direct_x(const Threads* threads, const Images* x, const Weights* weight, const Images* y, int64_t stride,
                       int64_t padding) try {
    for (int64_t row = 0; row < stride; ++row)
        for (int64_t column = 0; column < stride; ++column) {
            const Gather gather(*y, Reach::backward(x->height, weight->height, stride, padding, row),
                                Reach::backward(x->width, weight->width, stride, padding, column));
            apply(*threads, gather, weight->transposed(), *x);
        }
    return kDone;
} catch (...) {
    return failure();
}

// One thread adds up all pixels, so their order is always the same.
EXPORT Status direct_weight(const Threads*, const Images* x, const Weights* weight, const Images* y, int64_t stride,
                            int64_t padding) try {
    constexpr int64_t kChunk = 64;  // Pixels gathered between two sweeps over the sums.
    const Gather gather = forward_gather(*x, *weight, *y, stride, padding);
    const int64_t outputs = y->channels, panels = divide_up(outputs, kLanes),
                  rows = divide_up(gather.depth, kRows) * kRows;
    std::vector<Real> inputs(kChunk * rows);
    std::vector<Pixel> gradients(kChunk * panels), sums(panels * rows);
    Position pixel{};
    for (int64_t first = 0; first < gather.pixels; first += kChunk) {
        const int64_t count = std::min(kChunk, gather.pixels - first);
        for (int64_t i = 0; i < count; ++i, gather.advance(pixel)) {
            gather.read(pixel, &inputs[i * rows]);
            const Stored* const source = y->at(pixel.image, pixel.top, pixel.left);
            Real* const target = reinterpret_cast<Real*>(&gradients[i * panels]);
            for_vectors(outputs, [&](int64_t c, int64_t lanes) { store(target + c, load(source + c, lanes)); });
        }
        for (int64_t panel = 0; panel < panels; ++panel)
            for (int64_t row = 0; row < rows; row += kRows)
                multiply<true>(&inputs[row], 1, rows, &gradients[panel], panels, count, &sums[panel * rows + row]);
    }
    gather.for_terms([&](int64_t k, int64_t input, int64_t row, int64_t column) {
        for (int64_t output = 0; output < outputs; ++output)
            weight->at(output, input, row, column) = sums[output / kLanes * rows + k][output % kLanes];
    });
    return kDone;
} catch (...) {
    return failure();
}
