// y = finish(correlate(x * styles, weight)), for channels-last images of at least 16 channels and 1x1 or 3x3 weights.
// A thread takes a block of patches from input to output while they are in its cache, so no temporary is image-sized.
#include "finish.h"
#include "patches.h"
#include "product.h"

namespace {

// Both are the fastest on a Zen 3, which has 512 KB of second-level cache for each core and shares 32 MB.
constexpr int64_t kSlabBytes = 5 << 20;  // Transformed weights in use at once.
template <class Scheme>
constexpr int64_t kBlock = Scheme::kTaps == 1 ? 48 : 2 * kRows;  // Patches.

template <class Scheme>
class Convolution {
public:
    Convolution(const Images& x, const Real* styles, const Weights& weight, int64_t padding, const Finish& finish,
                const Images& y)
        : x_(x),
          y_(y),
          styles_(styles),
          weight_(weight),
          padding_(padding),
          finish_(finish),
          patches_(y),
          zeros_(x.channels) {}

    void run(const Threads& threads) const {
        const int64_t panels = divide_up(y_.channels, kLanes);
        const int64_t slab = divide_up(panels, divide_up(panels * kArea * x_.channels * sizeof(Pixel), kSlabBytes));
        const Matrices weights(kArea, slab * x_.channels);
        const int64_t rounds = divide_up(patches_.size(), kBlock<Scheme> * threads.count);
        const int64_t block = divide_up(patches_.size(), rounds * threads.count * kRows) * kRows;
        for (int64_t first = 0; first < panels; first += slab) {
            const int64_t count = std::min(slab, panels - first);
            threads.parallel_for(count * x_.channels, 4096 / kArea, [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                    evaluate_weights(first + i / x_.channels, i % x_.channels, weights, i);
            });
            threads.share(divide_up(patches_.size(), block), 1,
                          [&](Queue& queue) { convolve_blocks(queue, block, weights, first, count); });
        }
    }

private:
    static constexpr int kTaps = Scheme::kTaps, kOutputs = Scheme::kOutputs, kPoints = Scheme::kPoints;
    static constexpr int kArea = kPoints * kPoints;

    void evaluate_weights(int64_t panel, int64_t input, const Matrices& weights, int64_t slot) const {
        Pixel taps[kTaps][kTaps];
        for (int lane = 0; lane < kLanes; ++lane) {
            const int64_t output = std::min(panel_start(panel, y_.channels) + lane, y_.channels - 1);
            for (int row = 0; row < kTaps; ++row)
                for (int column = 0; column < kTaps; ++column)
                    reinterpret_cast<Real*>(&taps[row][column])[lane] = weight_.at(output, input, row, column);
        }
        for (int p = 0; p < kParts; ++p)
            along_both_axes<kTaps, kPoints, Scheme::template evaluate<kTaps>>(
                [&](int row, int column) { return taps[row][column].part[p]; },
                [&](int row, int column, Vector value) {
                    weights[row * kPoints + column][slot].part[p] =
                        value * (Scheme::kScale[row] * Scheme::kScale[column]);
                });
    }

    void convolve_blocks(Queue& queue, int64_t block, const Matrices& weights, int64_t first_panel,
                         int64_t panels) const {
        const int64_t depth = x_.channels, row_pixels = divide_up(depth, kLanes) | 1, row_step = row_pixels * kLanes;
        const Matrices inputs(kArea, block * row_pixels), products(kArea, panels * kBlock<Scheme>);
        for (int64_t index; queue.take(index);) {
            const int64_t start = index * block, count = std::min(block, patches_.size() - start);
            const int64_t rows = divide_up(count, kRows) * kRows;
            for (int64_t i = 0; i < rows; ++i)  // Spare rows repeat the last patch.
                spread_patch<Scheme>(x_, patches_[start + std::min(i, count - 1)], padding_, zeros_.data(), styles_,
                                     inputs, i * row_step);
            for (int point = 0; point < kArea; ++point)
                for (int64_t panel = 0; panel < panels; ++panel)
                    for (int64_t i = 0; i < rows; i += kRows)
                        multiply<false>(reinterpret_cast<const Real*>(inputs[point]) + i * row_step, row_step, 1,
                                        weights[point] + panel * depth, 1, depth,
                                        products[point] + panel * kBlock<Scheme> + i);
            for (int64_t i = 0; i < count; ++i) write_patch(patches_[start + i], products, i, first_panel, panels);
        }
    }

    void write_patch(Patch patch, const Matrices& products, int64_t slot, int64_t first_panel, int64_t panels) const {
        const Curve curve(finish_);
        const int64_t channels = y_.channels, pitch = products.pitch;
        Stored* pixels[kOutputs][kOutputs];
        Real noise[kOutputs][kOutputs];
        for (int row = 0; row < kOutputs; ++row)
            for (int column = 0; column < kOutputs; ++column) {
                const int64_t y = patch.top + row, x = patch.left + column;
                const bool is_inside = y < y_.height && x < y_.width;
                pixels[row][column] = is_inside ? y_.at(patch.image, y, x) : nullptr;
                noise[row][column] = is_inside ? finish_.noise_at(patch.image, y, x) : 0;
            }
        for (int64_t panel = 0; panel < panels; ++panel)
            for (int p = 0; p < kParts; ++p) {
                const int64_t channel = panel_start(first_panel + panel, channels) + p * kVectorLanes;
                if (channel >= channels) break;
                const int64_t lanes = std::min<int64_t>(kVectorLanes, channels - channel);
                const Vector scale =
                    finish_.scale ? load(finish_.scale + patch.image * channels + channel, lanes) : Vector{} + 1;
                const Vector bias = finish_.bias_at(channel, lanes);
                const Vector style = finish_.styles.at(patch.image * channels + channel, lanes);
                const Vector* const first = &products[0][panel * kBlock<Scheme> + slot].part[p];
                along_both_axes<kPoints, kOutputs, Scheme::template moments<kOutputs>>(
                    [&](int row, int column) { return first[(row * kPoints + column) * pitch * kParts]; },
                    [&](int row, int column, Vector value) {
                        if (Stored* pixel = pixels[row][column])
                            store(pixel + channel, style * curve(value * scale + (bias + noise[row][column])), lanes);
                    });
            }
    }

    const Images x_, y_;
    const Real* const styles_;
    const Weights weight_;
    const int64_t padding_;
    const Finish finish_;
    const Patches<kOutputs> patches_;
    const std::vector<Stored> zeros_;
};

}  // namespace

EXPORT Status convolve(const Threads* threads, const Images* x, const Real* styles, const Weights* weight,
                       int64_t padding, const Finish* finish, const Images* y) try {
    prefer_huge_pages(*y);
    if (weight->height == 1)
        Convolution<OneTap>(*x, styles, *weight, padding, *finish, *y).run(*threads);
    else
        Convolution<ThreeTaps>(*x, styles, *weight, padding, *finish, *y).run(*threads);
    return kDone;
} catch (...) {
    return failure();
}
