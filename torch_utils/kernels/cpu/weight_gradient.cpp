// The gradient of a 3x3 convolution for its weight, at a stride of 1 or 2, by a scheme of schemes.h. Patches are summed
// in one order, however many threads there are.
#include "patches.h"
#include "product.h"
#include "scratch.h"

namespace {

// Patches transformed between two sweeps over the sums. Wide layers have many sums, and their threads share each chunk.
// In a narrow layer that would only move chunks between caches, so there each thread has patches and sums of its own.
constexpr int64_t kWideChunk = 128, kNarrowChunk = 32;
constexpr int64_t kMostNarrowWeights = 32 * 32, kMostParts = 16, kLeastPart = 64;

template <class Scheme>
class WeightGradient {
public:
    WeightGradient(const Images& x, const Images& dy, int64_t padding)
        : x_(x),
          dy_(dy),
          padding_(padding),
          patches_{dy.count, divide_up(dy.height, Scheme::kOutputs), divide_up(dy.width, Scheme::kOutputs)},
          is_narrow_(x.channels * dy.channels <= kMostNarrowWeights),
          chunk_(divide_up(patches_.size(), divide_up(patches_.size(), is_narrow_ ? kNarrowChunk : kWideChunk))),
          blocks_(divide_up(x.channels, kLanes)),
          panels_(divide_up(dy.channels, kPanelLanes)),
          run_(chunk_ | 1),
          input_pitch_(blocks_ * run_ | 1),
          output_pitch_(panels_ * run_ | 1),
          sum_pitch_(panels_ * x.channels | 1),
          zeros_(std::max(x.channels, dy.channels)) {}

    void run(const Threads& threads, const Weights& dw) {
        const int64_t total = patches_.size(), size = kWeightArea * sum_pitch_;
        int64_t parts = 1;  // A power of two, so that the usual numbers of threads get equal shares.
        while (is_narrow_ && parts < kMostParts && parts * parts * kLeastPart <= total) parts *= 2;
        const int64_t workers = std::min(parts, threads.count);
        Scratch scratch(threads, (parts * size + workers * kArea * output_pitch_) * sizeof(Panel) +
                                     workers * kArea * input_pitch_ * sizeof(Pixel) + 2 * kCacheLine);
        Pixel* const inputs = scratch.take<Pixel>(workers * kArea * input_pitch_);
        Panel* const outputs = scratch.take<Panel>(workers * kArea * output_pitch_);
        Panel* const sums = scratch.take<Panel>(parts * size);
        if (is_narrow_) {
            std::memset(sums, 0, parts * size * sizeof(Panel));  // Some are padding, and would be added all the same.
            threads.share(parts, 1, [&](Queue& queue) {
                const int64_t thread = queue.join();
                for (int64_t part; queue.take(part);)
                    add_up(Threads{nullptr, 1}, total * part / parts, total * (part + 1) / parts,
                           inputs + thread * kArea * input_pitch_, outputs + thread * kArea * output_pitch_,
                           sums + part * size);
            });
            for (int64_t part = 1; part < parts; ++part)
                for (int64_t i = 0; i < size; ++i)
                    for (int v = 0; v < kPanelVectors; ++v) sums[i].part[v] += sums[part * size + i].part[v];
        } else {
            add_up(threads, 0, total, inputs, outputs, sums);
        }
        threads.parallel_for(panels_, is_narrow_ ? panels_ : 1, [&](int64_t begin, int64_t end) {
            for (int64_t panel = begin; panel < end; ++panel) write_taps(sums, panel, dw);
        });
    }

private:
    static constexpr int kPoints = Scheme::kPoints, kWeightPoints = Scheme::kWeightPoints;
    static constexpr int kArea = kPoints * kPoints, kWeightArea = kWeightPoints * kWeightPoints;

    // Writes the sums over patches [first, last), as [point][panel][input channel]. The transformed patches are kept as
    // [point][block of 16 input channels][patch] and [point][panel][patch].
    void add_up(const Threads& threads, int64_t first, int64_t last, Pixel* inputs, Panel* outputs, Panel* sums) {
        for (int64_t start = first; start < last; start += chunk_) {
            const int64_t count = std::min(chunk_, last - start);
            threads.parallel_for(count, 1, [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) spread_patch(patches_[start + i], inputs + i, outputs + i);
            });
            threads.share(kWeightArea, 1, [&](Queue& queue) {
                for (int64_t task; queue.take(task);) {
                    const int64_t shared = kWeightArea - 1 - task;  // The last have the most points, so they go first.
                    bool adds = start > first;
                    for (int row = shared / kWeightPoints; row < kPoints; ++row)
                        for (int column = shared % kWeightPoints; column < kPoints; ++column) {
                            if (Scheme::weight_point(row) * kWeightPoints + Scheme::weight_point(column) != shared)
                                break;
                            const int point = row * kPoints + column;
                            add_point(inputs + point * input_pitch_, outputs + point * output_pitch_, count,
                                      sums + shared * sum_pitch_, adds);
                            adds = true;
                        }
                }
            });
        }
    }

    __attribute__((noinline)) void spread_patch(Patch patch, Pixel* inputs, Panel* outputs) {
        constexpr int kInputs = Scheme::kInputs, kStep = Scheme::kInputStep, kOutputs = Scheme::kOutputs;
        const int64_t run = run_;
        spread_window<kInputs, 1, kPoints, Scheme::spread_x>(
            Window<kInputs>(x_, patch.image, patch.row * kStep - padding_, patch.column * kStep - padding_,
                            zeros_.data()),
            Channels<1>(x_.channels), nullptr, kStep * x_.column_stride, input_pitch_ * kParts,
            [=](uint64_t offset) { return &inputs[offset / kLanes * run].part[offset % kLanes / kVectorLanes]; });
        spread_window<kOutputs, 1, kPoints, Scheme::spread_y>(
            Window<kOutputs>(dy_, patch.image, patch.row * kOutputs, patch.column * kOutputs, zeros_.data()),
            Channels<1>(dy_.channels), nullptr, kOutputs * dy_.column_stride, output_pitch_ * kPanelVectors,
            [=](uint64_t offset) {
                return &outputs[offset / kPanelLanes * run].part[offset % kPanelLanes / kVectorLanes];
            });
    }

    void add_point(const Pixel* inputs, const Panel* outputs, int64_t count, Panel* sums, bool adds) const {
        constexpr int64_t kStep = kRows < 8 ? kRows : 8;  // The 16 channels of a block go as 6, 6 and 4, or as 8 and 8.
        for (int64_t panel = 0; panel < panels_; ++panel)
            for (int64_t channel = 0, rows; channel < x_.channels; channel += rows) {
                rows = std::min({kStep, kLanes - channel % kLanes, x_.channels - channel});
                Panel* const target = sums + panel * x_.channels + channel;
                multiply_for<RowsInLanes>(rows, dy_.channels - panel * kPanelLanes)(
                    reinterpret_cast<const Real*>(inputs + channel / kLanes * run_) + channel % kLanes,
                    outputs + panel * run_, count, kWideChunk, target, 1, adds);
            }
    }

    void write_taps(const Panel* sums, int64_t panel, const Weights dw) const {
        for (int64_t input = 0; input < x_.channels; ++input)
            for (int v = 0; v < kPanelVectors; ++v) {
                const int64_t output = panel * kPanelLanes + v * kVectorLanes;
                if (output >= dy_.channels) break;
                Vector taps[9];
                along_both_axes<kWeightPoints, 3, Scheme::collect_w>(
                    [&](int row, int column) INLINE_LAMBDA {
                        return sums[(row * kWeightPoints + column) * sum_pitch_ + panel * x_.channels + input].part[v];
                    },
                    [&](int row, int column, Vector value) INLINE_LAMBDA { taps[row * 3 + column] = value; });
                for (int64_t lane = 0; lane < std::min<int64_t>(kVectorLanes, dy_.channels - output); ++lane)
                    UNROLL for (int tap = 0; tap < 9; ++tap)
                        dw.at(output + lane, input, tap / 3, tap % 3) = taps[tap][lane];
            }
    }

    const Images x_, dy_;
    const int64_t padding_;
    const Patches patches_;
    const bool is_narrow_;
    const int64_t chunk_, blocks_, panels_;
    const int64_t run_, input_pitch_, output_pitch_, sum_pitch_;  // Odd, to spread the points over the cache's sets.
    std::vector<Stored> zeros_;
};

}  // namespace

EXPORT Status weight_gradient(const Threads* threads, const Images* x, const Images* dy, int64_t stride,
                              int64_t padding, const Weights* dw) try {
    if (stride == 2)
        WeightGradient<Strided>(*x, *dy, padding).run(*threads, *dw);
    else if (suits_six(*x, dy->channels) && products(6, *x) < products(6, *dy))  // The two can exchange their roles.
        WeightGradient<SixOutputs>(*dy, *x, 2 - padding).run(*threads, dw->flipped().transposed());
    else if (suits_six(*dy, x->channels))
        WeightGradient<SixOutputs>(*x, *dy, padding).run(*threads, *dw);
    else
        WeightGradient<FourOutputs>(*x, *dy, padding).run(*threads, *dw);
    return kDone;
} catch (...) {
    return failure();
}
