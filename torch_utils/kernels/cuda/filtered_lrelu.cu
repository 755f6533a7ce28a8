// y = styles * down(activation(up(x * gains + bias))). A block computes one tile of kLanes image planes in three steps:
//
//   1. One thread per column upsamples the input vertically, from global into shared memory.
//   2. One thread per upsampled row upsamples it horizontally, activates it, and downsamples it again, in registers.
//   3. One thread per column downsamples vertically, from shared into global memory.
//
// With separable filters, the upsampled ("high-rate") image is therefore never stored in memory. A 2-D filter does all
// its upsampling in step 2, or all its downsampling in step 3, and the other step only copies.
//
// Sample (row, column) of lane l is tile[row * kPitch + column * kLanes + l]. Steps 1 and 3 run along that memory, as
// they do along the tensors: planar ones have 1 lane, channels-last ones several. Step 2 runs across it, and kPitch is
// an odd multiple of kLanes so that it meets every bank once. Columns are cut into strips to occupy all threads. A
// strip takes a span of threads such that a warp which straddles two strips still meets every bank once.
//
// The gradient is the same chain with the adjoint filters exchanged and the activation replayed from its record:
// [plane, column / 16, row] words, with bit 2j set if column j of the 16 was positive and bit 2j + 1 if it was clamped.
//
// Constants: T, kUpSeparable, kDownSeparable, the fields of `Tiling` in tiling.py, and the macros MODE, UP_X, UP_Y,
// DOWN_X and DOWN_Y.

enum Mode {
    kForget,    // The forward pass, when no gradient is needed.
    kRecord,    // The forward pass, which also writes the activation's record.
    kReplay,    // Takes the activation's choices from the record. Clamped samples become +-clamp, so 0 makes it linear.
    kGradient,  // The linear replay, with the sums for gains, bias and styles that torch_utils/ops/_fused.py derives.
};

using UpX = UP_X;
using UpY = UP_Y;
using DownX = DOWN_X;
using DownY = DOWN_Y;

constexpr int kHighRows = DownY::inputs<kRows>, kHighColumns = DownX::inputs<kColumns>;
constexpr int kInRows = UpY::inputs<kHighRows>, kInColumns = UpX::inputs<kHighColumns>;
constexpr int kUpTaps = (kUpSeparable ? 1 : UpY::taps) * UpX::taps;
constexpr int kDownTaps = (kDownSeparable ? 1 : DownY::taps) * DownX::taps;
constexpr int kWords = (kHighColumns + 15) / 16;
// Limits a thread to 128 registers. With more than 24 taps that would spill on sm_90 and sm_120, so it then gets 168.
constexpr int kBlocksPerSm = kThreads == 128 && UpX::taps + DownX::taps > 24 ? 3 : 512 / kThreads;

static_assert(kHighRows * kLanes <= kThreads, "step 2 has one row per thread");
static_assert(kColumns * DownX::down % 16 == 0, "tiles start on whole words of the record");

struct Size {
    int height, width;
};

// Where the planes of a dense batch lie. Plane p is channel p % channels of image p / channels.
struct Planes {
    unsigned count, channels;

    __device__ __forceinline__ Index column_stride() const { return kLanes == 1 ? 1 : channels; }

    __device__ __forceinline__ Index offset(unsigned plane, Size size, int row, int column) const {
        if (kLanes == 1) return (Index(plane) * size.height + row) * size.width + column;
        return ((Index(plane / channels) * size.height + row) * size.width + column) * channels + plane % channels;
    }
};

__device__ __forceinline__ bool within(int index, int length) { return unsigned(index) < unsigned(length); }

template <int kCount>
__device__ __forceinline__ void fetch(Real (&weights)[kCount], const Real* taps, int step = 1) {
#pragma unroll
    for (int k = 0; k < kCount; ++k) weights[k] = taps[k * step];
}

// Where step 2 puts high-rate column j for a 2-D filter. Sorted by phase, the columns that a warp reads are neighbours.
__device__ __forceinline__ int by_phase(int j) {
    return j % DownX::down * ((kHighColumns + DownX::down - 1) / DownX::down) + j / DownX::down;
}

// Step 1. (top, left) is the first input that the tile reads.
__device__ __forceinline__ void upsample_columns(Real* tile, const T* x, Real scale, Real offset, const Real* taps,
                                                 Planes planes, unsigned plane, Size size, int top, int left) {
    constexpr int kFilled = kUpSeparable ? kHighRows : kInRows, kAcross = kInColumns * kLanes;
    const Index row_stride = size.width * planes.column_stride();
#pragma unroll 1
    for (int item = threadIdx.x; item < (kFilled + kUpStrip - 1) / kUpStrip * kUpSpan; item += kThreads) {
        const int start = item / kUpSpan * kUpStrip, across = item % kUpSpan;
        if (across >= kAcross) continue;
        const int row = top + (kUpSeparable ? start / UpY::up : start), column = left + across / kLanes;
        const int height = plane < planes.count && within(column, size.width) ? size.height : 0;
        const T* source = x + planes.offset(plane, size, row, column);
        const auto load = [&](int i) {
            return within(row + i, height) ? widen(source[i * row_stride]) * scale + offset : 0;
        };

        Real samples[kUpStrip] = {};
        if constexpr (kUpSeparable) {
            Real weights[UpY::taps];
            fetch(weights, taps);
            UpY::accumulate(samples, weights, load);
        } else {
#pragma unroll
            for (int i = 0; i < kUpStrip; ++i) samples[i] = load(i);
        }
#pragma unroll
        for (int i = 0; i < kUpStrip; ++i) tile[(start + i) * kPitch + across] = samples[i];
    }
}

// The first part of step 2: this thread's high-rate row.
__device__ __forceinline__ void upsample_row(Real (&samples)[kHighColumns], const Real* lane, const Real* taps,
                                             Real gain, int row) {
    const auto add_line = [&](int line, int tap_row) {
        Real weights[UpX::taps];
#pragma unroll
        for (int k = 0; k < UpX::taps; ++k) weights[k] = gain * taps[tap_row * UpX::taps + k];
        UpX::accumulate(samples, weights, [&](int j) { return lane[line * kPitch + j * kLanes]; });
    };
    if constexpr (kUpSeparable) return add_line(row, 0);
    int line = (row - UpY::phase + UpY::up - 1) / UpY::up;
#pragma unroll 1
    for (int k = line * UpY::up + UpY::phase - row; k < UpY::taps; k += UpY::up) add_line(line++, k);
}

__device__ __forceinline__ void activate(Real (&samples)[kHighColumns], unsigned (&words)[kWords], Real slope,
                                         Real clamp) {
#pragma unroll
    for (int j = 0; j < kHighColumns; ++j) {
        const unsigned positive = 1u << 2 * (j % 16), clamped = positive << 1;
        unsigned& word = words[j / 16];
        if (MODE == kReplay || MODE == kGradient) {
            const Real limit = MODE == kGradient ? 0 : word & positive ? clamp : -clamp;
            samples[j] = word & clamped ? limit : word & positive ? samples[j] : samples[j] * slope;
            continue;
        }
        if (samples[j] > 0)
            word |= positive;
        else
            samples[j] *= slope;
        if (fabs(samples[j]) > clamp) word |= clamped;
        samples[j] = clipped(samples[j], clamp);
    }
}

// Reads the record of kHighColumns samples from column `left`, which in a padded gradient need not start a word.
// Outside the image the samples are zero or unused, so their bits do not matter.
__device__ __forceinline__ void read_record(unsigned (&words)[kWords], const unsigned* row, Size high, int left) {
    const auto word = [&](int w) { return within(w, (high.width + 15) / 16) ? row[Index(w) * high.height] : 0; };
    unsigned low = word(left >> 4);
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
        const unsigned next = word((left >> 4) + w + 1);
        words[w] = __funnelshift_r(low, next, 2 * (left & 15));
        low = next;
    }
}

// The sum of the row's first `count` samples, each times what the forward pass clamped it to, if it did.
__device__ __forceinline__ Real sum_at_limits(const Real (&samples)[kHighColumns], const unsigned (&words)[kWords],
                                              int count, Real clamp) {
    unsigned any = 0;
#pragma unroll
    for (int w = 0; w < kWords; ++w) any |= words[w];
    if (!(any & 0xaaaaaaaa)) return 0;  // Nearly always.
    Real sum = 0;
#pragma unroll
    for (int j = 0; j < kHighColumns; ++j) {
        const unsigned bits = words[j / 16] >> 2 * (j % 16);
        if (bits & 2 && j < count) sum += bits & 1 ? samples[j] : -samples[j];
    }
    return sum == 0 ? 0 : sum * clamp;  // Outside the image, bits may be set although the clamp is infinite.
}

// The last part of step 2.
__device__ __forceinline__ void downsample_row(Real* line, const Real (&samples)[kHighColumns], const Real* taps) {
    if constexpr (kDownSeparable) {
        Real weights[DownX::taps], sums[kColumns] = {};
        fetch(weights, taps);
        DownX::accumulate(sums, weights, [&](int j) { return samples[j]; });
#pragma unroll
        for (int j = 0; j < kColumns; ++j) line[j * kLanes] = sums[j];
    } else {
#pragma unroll
        for (int j = 0; j < kHighColumns; ++j) line[by_phase(j) * kLanes] = samples[j];
    }
}

// Step 3. (top, left) is the tile's first output. Returns the sum of this thread's outputs, before their gain.
__device__ __forceinline__ Real downsample_columns(T* y, const Real* tile, const Real* taps, Real gain, Planes planes,
                                                   unsigned plane, Size size, int top, int left) {
    const Index row_stride = size.width * planes.column_stride();
    const int rows = size.height - top < kRows ? size.height - top : kRows;
    Real total = 0;
#pragma unroll 1
    for (int item = threadIdx.x; item < (kRows + kDownStrip - 1) / kDownStrip * kDownSpan; item += kThreads) {
        const int start = item / kDownSpan * kDownStrip, across = item % kDownSpan, column = left + across / kLanes;
        if (across >= kColumns * kLanes || plane >= planes.count || start >= rows || column >= size.width) continue;

        Real sums[kDownStrip] = {};
#pragma unroll 1
        for (int k = 0; k < (kDownSeparable ? 1 : DownX::taps); ++k) {
            Real weights[DownY::taps];
            fetch(weights, taps + k, kDownSeparable ? 1 : DownX::taps);
            const Real* source = tile + start * DownY::down * kPitch + by_phase(k) * kLanes + across;
            DownY::accumulate(sums, weights, [&](int i) { return source[i * kPitch]; });
        }
        T* target = y + planes.offset(plane, size, top + start, column);
#pragma unroll
        for (int i = 0; i < kDownStrip; ++i)
            if (start + i < rows) store(target[i * row_stride], gain * sums[i]), total += sums[i];
    }
    return total;
}

// This thread's share of the sum of a * b over one of `tiles` equal parts of a plane. Step 1 has just read about the
// same part of `a`, so it is in the cache.
__device__ __forceinline__ Real sum_of_products(const T* a, const T* b, Planes planes, unsigned plane, Size size,
                                                Size tiles, int tile_row, int tile_column) {
    const auto edge = [](int part, int parts, int length) { return int(Index(part) * length / parts); };
    const int bottom = edge(tile_row + 1, tiles.height, size.height),
              right = edge(tile_column + 1, tiles.width, size.width);
    const int thread = threadIdx.x / kLanes, left = edge(tile_column, tiles.width, size.width) + thread % 32;
    Real sum = 0;
#pragma unroll 1
    for (int column = left; column < right; column += 32) {
#pragma unroll 4
        for (int row = edge(tile_row, tiles.height, size.height) + thread / 32; row < bottom;
             row += kThreads / kLanes / 32) {
            const Index at = planes.offset(plane, size, row, column);
            sum += widen(a[at]) * widen(b[at]);
        }
    }
    return sum;
}

// Adds up three values over the threads of each lane, in a fixed order. Thread k * kLanes + l gets value k of lane l.
__device__ __forceinline__ Real add_up_lanes(Real* scratch, const Real (&values)[3]) {
    static_assert(kTileRows * kPitch >= 3 * kThreads, "the tile serves as scratch space");
    __syncthreads();  // Step 3 has finished with the tile.
#pragma unroll
    for (int k = 0; k < 3; ++k) scratch[(threadIdx.x / kLanes * 3 + k) * kLanes + threadIdx.x % kLanes] = values[k];
    __syncthreads();  // All values are in place.
    Real sum = 0;
    if (threadIdx.x < 3 * kLanes) {
#pragma unroll 8
        for (int row = 0; row < kThreads / kLanes; ++row) sum += scratch[row * 3 * kLanes + threadIdx.x];
    }
    return sum;
}

// `gains`, `bias`, `styles`, the filters and, in kForget, `record` may be null. Only a gradient pads before its second
// filter, and there the first one yields zeros by itself.
//
// In kGradient, x is the gradient of the forward pass's `output`, and `sums` [tiles, 3, planes] gets each tile's share
// of the gradients for the gains, the bias and the styles.
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    filtered_lrelu(const T* __restrict__ x, const T* __restrict__ output, const Real* __restrict__ gains,
                   const Real* __restrict__ bias, const Real* __restrict__ styles, const Real* __restrict__ up_filter,
                   const Real* __restrict__ down_filter, unsigned* __restrict__ record, T* __restrict__ y,
                   Real* __restrict__ sums, int plane_count, int channels, int in_height, int in_width, int high_height,
                   int high_width, int out_height, int out_width, int up_pad_top, int up_pad_left, int down_pad_top,
                   int down_pad_left, int correlate, Real up_gain, Real down_gain, Real slope, Real clamp,
                   Real least_style) {
    __shared__ Real tile[kTileRows * kPitch], up_taps[kUpTaps], down_taps[kDownTaps];
#pragma unroll 1
    for (int k = threadIdx.x; k < kUpTaps; k += kThreads) up_taps[k] = tap(up_filter, kUpTaps, correlate, k);
#pragma unroll 1
    for (int k = threadIdx.x; k < kDownTaps; k += kThreads) down_taps[k] = tap(down_filter, kDownTaps, correlate, k);

    // Blocks that run together share cache lines: those of neighbouring tiles, or of channels-last planes in one tile.
    const unsigned across = (out_width + kColumns - 1) / kColumns, down = (out_height + kRows - 1) / kRows;
    const unsigned groups = (plane_count + kLanes - 1) / kLanes;
    const unsigned group = kLanes == 1 ? blockIdx.x / (across * down) : blockIdx.x % groups;
    const unsigned place = kLanes == 1 ? blockIdx.x % (across * down) : blockIdx.x / groups;
    const int top = place / across * kRows, left = place % across * kColumns;
    const int high_top = DownY::first_input(top, down_pad_top), high_left = DownX::first_input(left, down_pad_left);
    const int lane = threadIdx.x % kLanes, row = threadIdx.x / kLanes;
    const unsigned plane = group * kLanes + lane;
    const Planes planes{unsigned(plane_count), unsigned(channels)};
    const Size high{high_height, high_width};
    // These are read where they are needed, which keeps them out of step 2's registers.
    const unsigned nearest_plane = plane < planes.count ? plane : 0;
    const auto gain = [&] { return gains ? gains[nearest_plane] : 1; };
    const auto offset = [&] { return bias ? bias[plane % planes.channels] : 0; };
    const auto style = [&] { return style_at(styles, nearest_plane, least_style); };
    __syncthreads();  // The taps are in place.

    upsample_columns(tile, x, MODE == kGradient ? style() : gain(), MODE == kGradient ? 0 : offset(), up_taps, planes,
                     plane, {in_height, in_width}, UpY::first_input(high_top, up_pad_top),
                     UpX::first_input(high_left, up_pad_left));
    __syncthreads();  // From columns to rows.

    const int rows_to_go = (out_height - top - 1) * DownY::down + DownY::taps;
    const bool has_row = row < kHighRows && row < rows_to_go && plane < planes.count;
    Real samples[kHighColumns] = {}, at_limits = 0;
    if (has_row) upsample_row(samples, tile + lane, up_taps, up_gain, row);
    if (!kUpSeparable) __syncthreads();  // A 2-D filter has read other threads' rows, which are about to be replaced.
    if (has_row) {
        const int words_across = (high_width + 15) / 16;
        const Index first_word = Index(plane) * words_across * high_height + high_top + row;
        unsigned words[kWords] = {};
        if ((MODE == kReplay || MODE == kGradient) && within(high_top + row, high_height))
            read_record(words, record + first_word, high, high_left);
        // Tiles overlap by the second filter's halo. It belongs to the later tile, if there is one.
        const bool owns_row = row < kRows * DownY::down || top + kRows >= out_height;
        const bool owns_halo = left + kColumns >= out_width;
        if (MODE == kGradient && owns_row)
            at_limits = sum_at_limits(samples, words, owns_halo ? kHighColumns : kColumns * DownX::down, clamp);
        activate(samples, words, slope, clamp);
        if (MODE == kRecord && owns_row) {
#pragma unroll
            for (int w = 0; w < kWords; ++w) {
                const bool owned = w < kColumns * DownX::down / 16 || owns_halo;
                const Index word = high_left / 16 + w;
                if (owned && word < words_across) record[first_word + word * high_height] = words[w];
            }
        }
        downsample_row(tile + row * kPitch + lane, samples, down_taps);
    }
    __syncthreads();  // From rows to columns.

    const Real last_gain = down_gain * (MODE == kGradient ? gain() : style());
    const Real total =
        downsample_columns(y, tile, down_taps, last_gain, planes, plane, {out_height, out_width}, top, left);
    if constexpr (MODE == kGradient) {
        const Real for_bias = down_gain * total;
        const Real products = sum_of_products(x, output, planes, nearest_plane, {in_height, in_width},
                                              {int(down), int(across)}, place / across, place % across);
        const Real for_gain = (products - at_limits - offset() * for_bias) / gain();
        const Real sum = add_up_lanes(tile, {for_gain, for_bias, products / style()});
        if (row < 3 && plane < planes.count) sums[(Index(place) * 3 + row) * plane_count + plane] = sum;
    }
}
