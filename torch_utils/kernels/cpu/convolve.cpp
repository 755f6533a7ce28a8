// y = finish(correlate(x * styles, weight)), for channels-last images and 1x1 or 3x3 weights, by a scheme of schemes.h.
// A chunk of patches goes from input to output while it is in the cache, so no temporary has the size of an image.
#include <numeric>

#include "few_outputs.h"
#include "finish.h"
#include "scratch.h"
#include "weights.h"

namespace {

// Tuned on a Zen 3 and a Skylake. They have 512 KB and 1 MB of second-level cache for each core, and share over 30 MB.
constexpr int64_t kSharedWeightBytes = 16 << 20;          // Of transformed weights that all threads read.
constexpr int64_t kSharedInputBytes = 12 << 20;           // Of transformed inputs that all threads read.
constexpr int64_t kOwnBytes = 256 << 10;                  // Of transformed inputs that one thread has to itself.
constexpr int64_t kLeastOwnChunk = 12, kMostChunk = 288;  // Patches.
constexpr int64_t kLeastForStrassen = 128;                // Channels.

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
          inputs_(x.channels),
          outputs_(y.channels),
          patches_{y.count, patches_along(x.height, y.height), patches_along(x.width, y.width), kOverlaps},
          panels_(divide_up(outputs_.length, kPanelLanes)),
          blocks_(divide_up(inputs_.length, kLanes)),
          zeros_(x.channels),
          row_sizes_(kSplit > 1 ? y.channels : 0) {}

    // A narrow layer's transformed weights are shared, and each thread has its own patches. A wide layer's would not
    // fit the cache, so there the threads share the patches, and each transforms one panel of weights at a time.
    void run(const Threads& threads) {
        const int64_t weight_bytes = panels_ * panel_size() * sizeof(Panel);
        const bool has_enough_patches = patches_.size() >= 2 * kLeastOwnChunk * std::min(threads.count, panels_);
        if (weight_bytes <= kSharedWeightBytes && has_enough_patches)
            run_by_patches(threads);
        else
            run_by_panels(threads);
    }

private:
    static constexpr int kSplit = Scheme::kSplit, kOutputs = Scheme::kOutputs;
    static constexpr int kPoints = Scheme::kPoints, kWeightPoints = Scheme::kWeightPoints, kArea = kPoints * kPoints;
    static constexpr int kProductPitch = kArea | 1;  // Odd pitches spread what is used together over the cache's sets.
    // The largest patches magnify rounding errors most. Short sums keep theirs under 1e-5 of the largest output.
    static constexpr int64_t kSpan = std::is_same_v<SixOutputs, Scheme>      ? 32
                                     : std::is_base_of_v<SixOutputs, Scheme> ? 64
                                                                             : 128;
    static constexpr int kOverlap = kOutputs - Scheme::kOutputStep;
    static constexpr bool kOverlaps = kOverlap > 0;

    // Transformed inputs, as [point][group of kRows patches][block of 16 channels][patch].
    struct Chunk {
        Pixel* data;
        int64_t pitch, first, count;
    };

    // One panel of transformed weights for the input channels [first, last), as [point][input channel].
    struct Slice {
        Panel* data;
        int64_t first, last;

        int64_t pitch() const { return (last - first) | 1; }
    };

    int64_t patches_along(int64_t input, int64_t output) const {
        if (!kOverlaps) return divide_up(output, kOutputs);
        return std::max(divide_up(input, Scheme::kInputStep),
                        divide_up(output + padding_ - kOverlap, Scheme::kOutputStep));
    }

    static int64_t slice_size(int64_t channels) { return kWeightPoints * kWeightPoints * (channels | 1); }
    int64_t panel_size() const { return slice_size(inputs_.length); }

    // A length that cuts `total` patches into nearly equal chunks, which take at most about this many bytes.
    int64_t chunk_length(int64_t total, int64_t bytes, int64_t least) const {
        const int64_t most = std::clamp<int64_t>(bytes / (kArea * blocks_ * sizeof(Pixel)), least, kMostChunk);
        return divide_up(divide_up(total, divide_up(total, most)), kRows) * kRows;
    }

    void run_by_patches(const Threads& threads) {
        const int64_t length = chunk_length(divide_up(patches_.size(), threads.count), kOwnBytes, kLeastOwnChunk);
        const int64_t pitch = length * blocks_ | 1, products = length * kProductPitch;
        const int64_t own_bytes = kArea * pitch * sizeof(Pixel) + products * sizeof(Panel) + kCacheLine;
        Scratch scratch(threads,
                        panels_ * panel_size() * sizeof(Panel) + kCacheLine + threads.count * (own_bytes + kCacheLine));
        Panel* const weights = scratch.take<Panel>(panels_ * panel_size());
        Pixel* const all_inputs = scratch.take<Pixel>(threads.count * kArea * pitch);
        Panel* const all_products = scratch.take<Panel>(threads.count * products);
        const auto all_of = [&](int64_t panel) { return Slice{weights + panel * panel_size(), 0, inputs_.length}; };
        threads.parallel_for(panels_, divide_up(4096, panel_size()), [&](int64_t begin, int64_t end) {
            for (int64_t panel = begin; panel < end; ++panel) spread_slice(panel, all_of(panel));
        });
        const auto run_range = [&](int64_t begin, int64_t end, int64_t task) {
            threads.share(divide_up(end - begin, task), 1, [&](Queue& queue) {
                const int64_t thread = queue.join();
                for (int64_t index; queue.take(index);) {
                    const int64_t last = std::min(end, begin + (index + 1) * task);
                    for (int64_t first = begin + index * task; first < last; first += length) {
                        const Chunk chunk{all_inputs + thread * kArea * pitch, pitch, first,
                                          std::min(length, last - first)};
                        for (int64_t i = 0; i < chunk.count; ++i) spread_patch(chunk, i);
                        for (int64_t panel = 0; panel < panels_; ++panel) {
                            multiply_chunk(chunk, panel, all_of(panel), all_products + thread * products);
                            write_chunk(chunk, panel, all_products + thread * products);
                        }
                    }
                }
            });
        };
        if (!kOverlaps) return run_range(0, patches_.size(), length);
        // Patches that overlap must not be written at once. So a task has whole rows, and no two of them are
        // neighbours. If there are enough rows, a task also has whole groups of patches.
        const int64_t whole = std::lcm<int64_t>(patches_.columns, kRows);
        const int64_t unit = patches_.size() >= 8 * whole * threads.count ? whole : patches_.columns;
        const int64_t task = divide_up(length, unit) * unit;
        run_range(0, patches_.in_even_rows(), task);
        run_range(patches_.in_even_rows(), patches_.size(), task);
    }

    void run_by_panels(const Threads& threads) {
        const int64_t length = chunk_length(patches_.size(), kSharedInputBytes, kRows), pitch = length * blocks_ | 1;
        // The weights go a slice of input channels at a time, so that they stay in the second-level cache. Each slice
        // sweeps the products again, so a long chunk takes fewer slices.
        const int64_t step = std::max<int64_t>(kSpan, 64) * divide_up(length, 48);
        const int64_t workers = std::min(threads.count, panels_);
        const int64_t most = slice_size(std::min(step + kSpan / 2, inputs_.length));
        const int64_t own = most + length * kProductPitch;
        Scratch scratch(threads, kArea * pitch * sizeof(Pixel) + workers * own * sizeof(Panel) + kCacheLine);
        Pixel* const inputs = scratch.take<Pixel>(kArea * pitch);
        Panel* const all_own = scratch.take<Panel>(workers * own);
        for (int64_t first = 0; first < patches_.size(); first += length) {
            const Chunk chunk{inputs, pitch, first, std::min(length, patches_.size() - first)};
            threads.parallel_for(chunk.count, divide_up(1024, kArea * blocks_), [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) spread_patch(chunk, i);
            });
            threads.share(panels_, divide_up(1 << 14, kArea * chunk.count * inputs_.length), [&](Queue& queue) {
                Panel* const weights = all_own + queue.join() * own;
                for (int64_t panel; queue.take(panel);) {
                    for (Slice slice{weights, 0, 0}; slice.last < inputs_.length; slice.first = slice.last) {
                        // These cuts lie between the parts that `multiply` adds up, so they do not change its rounding.
                        const bool is_last = inputs_.length - slice.first < step + kSpan / 2;
                        slice.last = is_last ? inputs_.length : slice.first + step;
                        spread_slice(panel, slice);
                        multiply_chunk(chunk, panel, slice, weights + most);
                    }
                    write_chunk(chunk, panel, weights + most);
                }
            });
        }
    }

    void spread_slice(int64_t panel, Slice slice) {
        spread_weights<Scheme>(weight_, inputs_, outputs_, panel, slice.first, slice.last, slice.data, slice.pitch(),
                               row_sizes_.data());
    }

    __attribute__((noinline)) void spread_patch(const Chunk& chunk, int64_t index) {
        const Patch patch = patches_[chunk.first + index];
        const int64_t margin = kOverlaps ? 0 : padding_;
        const Window<Scheme::kInputs> window(x_, patch.image, patch.row * Scheme::kInputStep - margin,
                                             patch.column * Scheme::kInputStep - margin, zeros_.data());
        Pixel* const first = chunk.data + index / kRows * kRows * blocks_ + index % kRows;
        spread_window<Scheme::kInputs, kSplit, kPoints, Scheme::spread_x>(
            window, inputs_, styles_ ? styles_ + patch.image * x_.channels : nullptr,
            Scheme::kInputStep * x_.column_stride, chunk.pitch * kParts,
            [=](uint64_t offset) { return &first[offset / kLanes * kRows].part[offset % kLanes / kVectorLanes]; });
    }

    // A slice that does not start at the first channel adds to the `products` of those before it.
    void multiply_chunk(const Chunk& chunk, int64_t panel, Slice weights, Panel* products) const {
        const int64_t columns = outputs_.length - panel * kPanelLanes, groups = divide_up(chunk.count, kRows);
        const Multiply whole = multiply_for<TermsInLanes>(kRows, columns);
        const Multiply last = multiply_for<TermsInLanes>((chunk.count - 1) % kRows + 1, columns);
        for (int point = 0; point < kArea; ++point) {
            const int shared =
                Scheme::weight_point(point / kPoints) * kWeightPoints + Scheme::weight_point(point % kPoints);
            const Panel* const matrix = weights.data + shared * weights.pitch();
            const Pixel* const inputs = chunk.data + point * chunk.pitch + weights.first / kLanes * kRows;
            for (int64_t group = 0; group < groups; ++group)
                (group + 1 < groups ? whole : last)(
                    reinterpret_cast<const Real*>(inputs + group * kRows * blocks_), matrix,
                    weights.last - weights.first, kSpan, products + group * kRows * kProductPitch + point,
                    kProductPitch, weights.first > 0);
        }
    }

    void write_chunk(const Chunk& chunk, int64_t panel, const Panel* products) const {
        for (int64_t i = 0; i < chunk.count; ++i)
            write_patch(patches_[chunk.first + i], panel, products + i * kProductPitch);
    }

    __attribute__((noinline)) void write_patch(Patch patch, int64_t panel, const Panel* products) const {
        const int64_t margin = kOverlaps ? padding_ : 0;
        const int64_t top = patch.row * Scheme::kOutputStep - margin,
                      left = patch.column * Scheme::kOutputStep - margin;
        const Window<kOutputs> window(y_, patch.image, top, left, nullptr);
        const Channels<kSplit> channels = outputs_;
        const int64_t ahead = Scheme::kOutputStep * y_.column_stride;
        Real noise[kOutputs][kOutputs];
        const bool is_plain = kOverlaps || finish_.only_scales();
        for (int row = 0; !is_plain && row < kOutputs; ++row)
            for (int column = 0; column < kOutputs; ++column)
                noise[row][column] = finish_.noise.data && window.pixels[row][column]
                                         ? finish_.noise_at(patch.image, top + row, left + column)
                                         : 0;
        // Where patches overlap, the later one adds to what is there: the one to the right, or the one in an odd row.
        const bool adds_left = patch.column > 0, adds_top = patch.row % 2;
        const bool adds_bottom = adds_top && patch.row + 1 < patches_.rows;
        const Curve curve(finish_);
        for (int v = 0; v < kPanelVectors; ++v) {
            const int64_t offset = panel * kPanelLanes + v * kVectorLanes;
            if (offset >= channels.length) break;
            constexpr int kSide = kOutputs * kSplit;
            Vector values[kSide][kSide];
            along_both_axes<kPoints, kSide, Scheme::collect_y>(
                [&](int row, int column) INLINE_LAMBDA { return products[row * kPoints + column].part[v]; },
                [&](int row, int column, Vector value) INLINE_LAMBDA {
                    values[row][column] = value;
                    const Stored* const pixel = window.pixels[row / kSplit][column / kSplit];
                    if (v == 0)
                        __builtin_prefetch(pixel + channels.at(row, column, offset) + ahead, 1);  // For the next patch.
                });
            for (int part = 0; part < kSplit * kSplit; ++part) {
                const int down = part / kSplit, across = part % kSplit;
                const int64_t channel = channels.at(down, across, offset), lanes = channels.lanes(down, across, offset);
                const auto write = [&](auto then) INLINE_LAMBDA {
                    for (int row = 0; row < kOutputs; ++row)
                        UNROLL for (int column = 0; column < kOutputs; ++column)
                            if (Stored* const pixel = window.pixels[row][column]) {
                                const Vector value = values[row * kSplit + down][column * kSplit + across];
                                store(pixel + channel, then(value, row, column, pixel + channel), lanes);
                            }
                };
                Vector scale = finish_.scale_at(patch.image * channels.total + channel, lanes);
                if constexpr (kSplit > 1) scale *= load(row_sizes_.data() + channel, lanes);
                if constexpr (kOverlaps) {
                    write([&](Vector value, int row, int column, const Stored* there) INLINE_LAMBDA {
                        const bool adds = (column < kOverlap && adds_left) || (row < kOverlap && adds_top) ||
                                          (row >= Scheme::kOutputStep && adds_bottom);
                        return adds ? value * scale + load(there, lanes) : value * scale;
                    });
                } else if (is_plain) {
                    write([&](Vector value, int, int, const Stored*) INLINE_LAMBDA { return value * scale; });
                } else {
                    const Vector bias = finish_.bias_at(channel, lanes);
                    write([&](Vector value, int row, int column, const Stored*)
                              INLINE_LAMBDA { return curve(value * scale + (bias + noise[row][column])); });
                }
            }
        }
    }

    const Images x_, y_;
    const Real* const styles_;
    const Weights weight_;
    const int64_t padding_;
    const Finish finish_;
    const Channels<kSplit> inputs_, outputs_;
    const Patches patches_;
    const int64_t panels_, blocks_;
    std::vector<Stored> zeros_;
    std::vector<Real> row_sizes_;  // What `spread_weights` divides each output channel's weights by.
};

}  // namespace

// `stride` is 1 or 2, or -2 for the transposed convolution, whose `finish` may only scale. With `flip`, the taps are
// read in reverse. The choice of scheme ignores the batch size, so that an image does not depend on its batch.
EXPORT Status convolve(const Threads* threads, const Images* x, const Real* styles, const Weights* weight, int64_t flip,
                       int64_t stride, int64_t padding, const Finish* finish, const Images* y) try {
    prefer_huge_pages(*y);
    const Weights taps = flip ? weight->flipped() : *weight;
    const auto run = [&](auto scheme) {
        Convolution<decltype(scheme)>(*x, styles, taps, padding, *finish, *y).run(*threads);
    };
    // StyleGAN3 pads its images by 2, so patches that cover the input may be fewer than those that cover the output.
    // Their overlaps are added in the result. In bfloat16, the small saving is not worth that further rounding.
    const bool may_cover_input = padding == 2 && finish->only_scales() && sizeof(Stored) == sizeof(Real);
    if (stride != 1)
        stride == 2 ? run(Strided()) : run(Transposed<Strided>());
    else if (taps.height == 1 && padding == 0 && y->channels <= kFewOutputs)
        convolve_to_few(*threads, *x, styles, taps, *finish, *y);
    else if (taps.height == 1)
        std::min(x->channels, y->channels) >= kLeastForStrassen ? run(Strassen()) : run(OneTap());
    else if (may_cover_input && suits_six(*x, y->channels) && products(6, *x) < 0.9 * products(6, *y))
        Convolution<Transposed<SixOutputs>>(*x, styles, taps.flipped(), 0, *finish, *y).run(*threads);
    else
        suits_six(*y, x->channels) ? run(SixOutputs()) : run(FourOutputs());
    return kDone;
} catch (...) {
    return failure();
}
