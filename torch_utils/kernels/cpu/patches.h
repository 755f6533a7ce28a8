// The squares into which a convolution cuts its images, and how they are read.
#pragma once

#include "pixel.h"
#include "schemes.h"

// A patch's place, counted in patches.
struct Patch {
    int64_t image, row, column;
};

// Numbers the patches of a batch, row by row. With `alternates`, the even rows of all images come before the odd ones.
struct Patches {
    int64_t count, rows, columns;
    bool alternates = false;

    int64_t size() const { return count * rows * columns; }
    int64_t in_even_rows() const { return count * divide_up(rows, 2) * columns; }

    Patch operator[](int64_t index) const {
        if (!alternates) return {index / columns / rows, index / columns % rows, index % columns};
        const int64_t is_odd = index >= in_even_rows(), half = (rows + 1 - is_odd) / 2;
        const int64_t line = (index - is_odd * in_even_rows()) / columns;
        return {line / half, line % half * 2 + is_odd, index % columns};
    }
};

// A scheme with kSplit parts along each axis cuts the channels into kSplit^2 equal ranges. The last may be shorter.
template <int kSplit>
struct Channels {
    explicit Channels(int64_t total) : total(total), length(divide_up(total, kSplit * kSplit)) {}

    // The channel at `offset` in the range that belongs to element (row, column) of a patch.
    int64_t at(int row, int column, int64_t offset) const {
        return (row % kSplit * kSplit + column % kSplit) * length + offset;
    }

    // How many lanes of the vector there hold channels of that range.
    int64_t lanes(int row, int column, int64_t offset) const {
        return std::clamp<int64_t>(std::min(length - offset, total - at(row, column, offset)), 0, kVectorLanes);
    }

    const int64_t total, length;
};

// The pixels of a square of a channels-last image. For those beyond the image's edges it has `outside`.
template <int kSide>
struct Window {
    Window(const Images& images, int64_t image, int64_t top, int64_t left, Stored* outside) {
        const bool is_whole = top >= 0 && left >= 0 && top + kSide <= images.height && left + kSide <= images.width;
        const int64_t row_stride = images.row_stride, column_stride = images.column_stride;
        Stored* const corner = images.at(image, top, left);
        for (int row = 0; row < kSide; ++row)
            for (int column = 0; column < kSide; ++column)
                pixels[row][column] = corner + row * row_stride + column * column_stride;
        for (int row = 0; !is_whole && row < kSide; ++row)
            for (int column = 0; column < kSide; ++column)
                if (uint64_t(top + row) >= uint64_t(images.height) || uint64_t(left + column) >= uint64_t(images.width))
                    pixels[row][column] = outside;
    }

    Stored* pixels[kSide][kSide];
};

// Transforms a window, times the `styles` of its image if there are any. The vector of channels at `offset` goes to
// place(offset) for the first point, and `pitch` vectors further for each of the others. Meanwhile the pixels `ahead`
// elements further on are fetched, and so is the cache line after each one that is written, since its turn comes
// soon. A hardware prefetcher cannot follow so many streams.
template <int kSide, int kSplit, int kPoints, void (*kTransform)(const Vector (&)[kSide * kSplit], Vector (&)[kPoints]),
          class Place>
INLINE void spread_window(const Window<kSide>& window, const Channels<kSplit> channels, const Real* styles,
                          int64_t ahead, int64_t pitch, Place place) {
    const auto spread = [&](int64_t offset, auto read) INLINE_LAMBDA {
        Vector factors[kSplit][kSplit];
        UNROLL for (int i = 0; i < kSplit * kSplit; ++i)
            factors[i / kSplit][i % kSplit] = styles ? read(styles, i / kSplit, i % kSplit) : Vector{} + 1;
        Vector* target = place(offset);
        along_both_axes<kSide * kSplit, kPoints, kTransform>(
            [&](int row, int column) INLINE_LAMBDA {
                const Stored* const pixel = window.pixels[row / kSplit][column / kSplit];
                __builtin_prefetch(pixel + channels.at(row, column, offset) + ahead, 0, 2);
                return read(pixel, row, column) * factors[row % kSplit][column % kSplit];
            },
            [&](int, int, Vector value) INLINE_LAMBDA {
                __builtin_prefetch(reinterpret_cast<char*>(target) + kCacheLine, 1);
                *target = value, target += pitch;
            });
    };
    for (int64_t offset = 0; offset < channels.length; offset += kVectorLanes) {
        if (channels.lanes(kSplit - 1, kSplit - 1, offset) == kVectorLanes)
            spread(offset, [&](auto* source, int row, int column)
                               INLINE_LAMBDA { return load(source + channels.at(row, column, offset)); });
        else
            spread(offset, [&](auto* source, int row, int column) INLINE_LAMBDA {
                return load_first(source + channels.at(row, column, offset), channels.lanes(row, column, offset));
            });
    }
}
