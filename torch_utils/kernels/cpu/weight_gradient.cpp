// The gradient of a 3x3 convolution for its weight, at a stride of 1 or 2. Patches are summed in one order, however
// many threads there are.
#include "patches.h"
#include "product.h"

namespace {

constexpr int64_t kChunk = 96;  // Patches transformed between two sweeps over the sums.

// Writes the gradient of a patch into row `slot` of each point's matrix, which is stored panel by panel.
template <class Scheme>
void evaluate_patch(const Images& dy, Patch patch, const Stored* zeros, const Matrices& matrices, int64_t slot) {
    constexpr int kOutputs = Scheme::kOutputs, kPoints = Scheme::kPoints;
    const Window<kOutputs> window(dy, patch, 0, zeros);
    const int64_t channels = dy.channels, pitch = matrices.pitch * kParts;
    for (int64_t panel = 0; panel * kLanes < channels; ++panel)
        for (int p = 0; p < kParts; ++p) {
            const int64_t channel = panel_start(panel, channels) + p * kVectorLanes;
            Vector* const first = &matrices[0][panel * (kChunk + 1) + slot].part[p];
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
int32_t run(const Threads& threads, const Images& x, const Images& dy, int64_t padding, const Weights& dw) {
    constexpr int kArea = Scheme::kPoints * Scheme::kPoints;
    const Patches<Scheme::kOutputs> patches(dy);
    const int64_t panels = divide_up(dy.channels, kLanes), rows = divide_up(x.channels, kRows) * kRows;
    const int64_t row_pixels = divide_up(rows, kLanes) | 1, row_step = row_pixels * kLanes;
    const Matrices inputs(kArea, kChunk * row_pixels), outputs(kArea, panels * (kChunk + 1)),
        sums(kArea, panels * rows);
    const std::vector<Stored> zeros(std::max(x.channels, dy.channels));
    // Spare rows of the product read past the last channel. Old bits there might be denormal numbers, which are slow.
    for (int64_t point = 0; point < kArea; ++point)
        for (int64_t i = 0; i < kChunk; ++i)
            std::fill_n(reinterpret_cast<Real*>(inputs[point]) + i * row_step + x.channels, rows - x.channels, 0);

    int32_t status = 0;
    for (int64_t start = 0; start < patches.size(); start += kChunk) {
        const int64_t count = std::min(kChunk, patches.size() - start);
        status |= threads.parallel_for(count, 1, [&](int64_t begin, int64_t end) {
            for (int64_t i = begin; i < end; ++i) {
                spread_patch<Scheme>(x, patches[start + i], padding, zeros.data(), nullptr, inputs, i * row_step);
                evaluate_patch<Scheme>(dy, patches[start + i], zeros.data(), outputs, i);
            }
        });
        const auto product = start == 0 ? multiply<false> : multiply<true>;
        status |= threads.parallel_for(kArea * panels, 1, [&](int64_t begin, int64_t end) {
            for (int64_t task = begin; task < end; ++task) {
                const int64_t point = task / panels, panel = task % panels;
                for (int64_t row = 0; row < rows; row += kRows)
                    product(reinterpret_cast<const Real*>(inputs[point]) + row, 1, row_step,
                            outputs[point] + panel * (kChunk + 1), 1, count, sums[point] + panel * rows + row);
            }
        });
    }
    return status | threads.parallel_for(panels, 1, [&](int64_t begin, int64_t end) {
        for (int64_t panel = begin; panel < end; ++panel)
            for (int64_t input = 0; input < x.channels; ++input)
                write_taps<Scheme>(sums, panel * rows + input, panel_start(panel, dy.channels), input, dw);
    });
}

}  // namespace

EXPORT int32_t weight_gradient(const Threads* threads, const Images* x, const Images* dy, int64_t stride,
                               int64_t padding, const Weights* dw) {
    return (stride == 1 ? run<ThreeTaps> : run<StridedTaps>)(*threads, *x, *dy, padding, *dw);
}
