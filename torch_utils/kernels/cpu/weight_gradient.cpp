// The gradient of a 3x3 convolution for its weight, at a stride of 1 or 2. Patches are summed in one order, however
// many threads there are.
#include "patches.h"
#include "product.h"

namespace {

// Patches transformed between two sweeps over the sums. Wide layers have many sums, and their threads share each chunk.
// In a narrow layer that would only move chunks between caches, so there each thread has patches and sums of its own.
constexpr int64_t kWideChunk = 96, kNarrowChunk = 24;
constexpr int64_t kMostNarrowWeights = 32 * 32, kMostParts = 16, kLeastPart = 64;

// Writes the gradient of a patch into row `slot` of each point's matrix, which is stored panel by panel.
template <class Scheme>
void evaluate_patch(const Images& dy, Patch patch, const Stored* zeros, const Matrices& matrices, int64_t slot,
                    int64_t chunk) {
    constexpr int kOutputs = Scheme::kOutputs, kPoints = Scheme::kPoints;
    const Window<kOutputs> window(dy, patch, 0, zeros);
    const int64_t channels = dy.channels, pitch = matrices.pitch * kParts;
    for (int64_t panel = 0; panel * kLanes < channels; ++panel)
        for (int p = 0; p < kParts; ++p) {
            const int64_t channel = panel_start(panel, channels) + p * kVectorLanes;
            Vector* const first = &matrices[0][panel * (chunk + 1) + slot].part[p];
            along_both_axes<kOutputs, kPoints, Scheme::template evaluate<kOutputs>>(
                [&](int row, int column) { return window.read(row, column, channel); },
                [&](int row, int column, Vector value) { first[(row * kPoints + column) * pitch] = value; });
        }
}

// Turns the sums at `slot` into the taps between one input channel and 16 outputs.
template <class Scheme>
void write_taps(const Matrices& sums, int64_t slot, int64_t first_output, int64_t input, const Weights& dw) {
    constexpr int kTaps = Scheme::kTaps, kPoints = Scheme::kPoints;
    for (int p = 0; p < kParts; ++p)
        along_both_axes<kPoints, kTaps, Scheme::template moments<kTaps>>(
            [&](int row, int column) {
                return sums[row * kPoints + column][slot].part[p] * (Scheme::kScale[row] * Scheme::kScale[column]);
            },
            [&](int row, int column, Vector value) {
                for (int lane = 0; lane < kVectorLanes; ++lane)
                    dw.at(first_output + p * kVectorLanes + lane, input, row, column) = value[lane];
            });
}

template <class Scheme>
class WeightGradient {
public:
    WeightGradient(const Images& x, const Images& dy, int64_t padding)
        : x_(x),
          dy_(dy),
          padding_(padding),
          patches_(dy),
          panels_(divide_up(dy.channels, kLanes)),
          rows_(divide_up(x.channels, kRows) * kRows),
          zeros_(std::max(x.channels, dy.channels)) {}

    void run(const Threads& threads, const Weights& dw) const {
        const int64_t total = patches_.size();
        const bool is_narrow = x_.channels * dy_.channels <= kMostNarrowWeights;
        int64_t parts = 1;  // A power of two, so that the usual numbers of threads get equal shares.
        while (is_narrow && parts < kMostParts && parts * parts * kLeastPart <= total) parts *= 2;
        const Matrices sums(kArea, parts * panels_ * rows_);
        if (is_narrow) {
            threads.parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
                for (int64_t part = begin; part < end; ++part)
                    add_up(Threads{nullptr, 1}, total * part / parts, total * (part + 1) / parts, kNarrowChunk, sums,
                           part);
            });
            for (int64_t point = 0; point < kArea; ++point)
                for (int64_t i = panels_ * rows_; i < parts * panels_ * rows_; i += panels_ * rows_)
                    for (int64_t j = 0; j < panels_ * rows_; ++j)
                        for (int p = 0; p < kParts; ++p) sums[point][j].part[p] += sums[point][i + j].part[p];
        } else {
            add_up(threads, 0, total, kWideChunk, sums, 0);
        }
        threads.parallel_for(panels_, is_narrow ? panels_ : 1, [&](int64_t begin, int64_t end) {
            for (int64_t panel = begin; panel < end; ++panel)
                for (int64_t input = 0; input < x_.channels; ++input)
                    write_taps<Scheme>(sums, panel * rows_ + input, panel_start(panel, dy_.channels), input, dw);
        });
    }

private:
    static constexpr int kArea = Scheme::kPoints * Scheme::kPoints;

    // Writes the sums over patches [first, last) into this part of `sums`.
    void add_up(const Threads& threads, int64_t first, int64_t last, int64_t chunk, const Matrices& sums,
                int64_t part) const {
        const int64_t row_pixels = divide_up(rows_, kLanes) | 1, row_step = row_pixels * kLanes;
        const Matrices inputs(kArea, chunk * row_pixels), outputs(kArea, panels_ * (chunk + 1));
        // Spare rows of the product read past the last channel. Old bits there might be denormal numbers, which are
        // slow.
        for (int64_t point = 0; point < kArea; ++point)
            for (int64_t i = 0; i < chunk; ++i)
                for (int64_t c = x_.channels; c < rows_; c += kVectorLanes)
                    store(reinterpret_cast<Real*>(inputs[point]) + i * row_step + c, Vector{},
                          std::min<int64_t>(kVectorLanes, rows_ - c));

        for (int64_t start = first; start < last; start += chunk) {
            const int64_t count = std::min(chunk, last - start);
            threads.parallel_for(count, 1, [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) {
                    const Patch patch = patches_[start + i];
                    spread_patch<Scheme>(x_, patch, padding_, zeros_.data(), nullptr, inputs, i * row_step);
                    evaluate_patch<Scheme>(dy_, patch, zeros_.data(), outputs, i, chunk);
                }
            });
            const auto product = start == first ? multiply<false> : multiply<true>;
            threads.parallel_for(kArea * panels_, 1, [&](int64_t begin, int64_t end) {
                for (int64_t task = begin; task < end; ++task) {
                    const int64_t point = task / panels_, panel = task % panels_;
                    Pixel* const target = sums[point] + (part * panels_ + panel) * rows_;
                    for (int64_t row = 0; row < rows_; row += kRows)
                        product(reinterpret_cast<const Real*>(inputs[point]) + row, 1, row_step,
                                outputs[point] + panel * (chunk + 1), 1, count, target + row);
                }
            });
        }
    }

    const Images x_, dy_;
    const int64_t padding_;
    const Patches<Scheme::kOutputs> patches_;
    const int64_t panels_, rows_;
    const std::vector<Stored> zeros_;
};

}  // namespace

EXPORT Status weight_gradient(const Threads* threads, const Images* x, const Images* dy, int64_t stride,
                              int64_t padding, const Weights* dw) try {
    if (stride == 1)
        WeightGradient<ThreeTaps>(*x, *dy, padding).run(*threads, *dw);
    else
        WeightGradient<StridedTaps>(*x, *dy, padding).run(*threads, *dw);
    return kDone;
} catch (...) {
    return failure();
}
