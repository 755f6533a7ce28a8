// Resampling of dense channels-last images with a separable filter of up to four taps, such as StyleGAN2's. It has so
// few products that memory sets its pace. So whole rows are read and written in order, where the general resampler
// would visit the image once for every 16 channels.
#pragma once

#include "filter.h"
#include "finish.h"

class SmallFilter {
public:
    static bool suits(const Images& x, const Filter& filter, const Factors& factors, const Images& y) {
        const auto is_dense = [](const Images& t) { return t.channel_stride == 1 && t.column_stride == t.channels; };
        return factors.columns.size() == 1 && std::max(filter.x.taps, filter.y.taps) <= kMostTaps &&
               x.channels >= kVectorLanes && is_dense(x) && is_dense(y);
    }

    // `finish` may be null.
    SmallFilter(const Images& x, const Filter& filter, const Factors& factors, const Finish* finish, const Images& y)
        : x_(x), y_(y), filter_(filter), column_(factors.columns[0]), finish_(finish), columns_(y.width) {
        for (int64_t m = 0; m < y.width; ++m) columns_[m] = Terms(filter.x, factors.rows[0], m, x.width);
    }

    void run(const Threads& threads) const {
        const int64_t grain = divide_up(kPointwiseGrain, y_.width * y_.channels);
        threads.parallel_for(y_.count * y_.height, grain, [&](int64_t begin, int64_t end) {
            std::vector<Real> line(x_.width * x_.channels);
            for (int64_t index = begin; index < end; ++index) {
                const int64_t image = index / y_.height, row = index % y_.height;
                const Terms rows(filter_.y, column_, row, x_.height);
                combine(rows, x_.at(image, rows.first, 0), x_.row_stride, line.size(), line.data(), kUnchanged);
                write_row(line.data(), image, row);
            }
        });
    }

private:
    static constexpr int64_t kMostTaps = 4;
    static constexpr auto kUnchanged = [](Vector sum, int64_t) INLINE_LAMBDA { return sum; };

    // The inputs that reach output m along an axis of this length, and their weights.
    struct Terms {
        Terms() = default;

        Terms(const Axis& axis, const std::vector<Real>& taps, int64_t m, int64_t length)
            : first(std::clamp<int64_t>(axis.first_input(m), 0, length)),
              count(std::max<int64_t>(std::min(axis.last_input(m) + 1, length) - first, 0)) {
            for (int64_t i = 0; i < count; ++i) weights[i] = taps[axis.tap(m, first + i)];
        }

        int64_t first, count;
        Real weights[kMostTaps];
    };

    // target[i] = then(the sum over k of weights[k] * source[k * step + i]), for i below `length`.
    template <int kCount = kMostTaps, class Source, class Target, class Then>
    INLINE static void combine(const Terms terms, const Source* source, int64_t step, int64_t length, Target* target,
                               Then then) {
        if constexpr (kCount > 0)
            if (terms.count < kCount) return combine<kCount - 1>(terms, source, step, length, target, then);
        for (int64_t next = 0; next < length; next += kVectorLanes) {
            const int64_t i = std::min(next, length - kVectorLanes);  // The last vector may repeat some lanes.
            Vector sum{};
            UNROLL for (int k = 0; k < kCount; ++k) sum += terms.weights[k] * load(source + k * step + i);
            store(target + i, then(sum, i));
        }
    }

    void write_row(const Real* line, int64_t image, int64_t row) const {
        const int64_t channels = y_.channels;
        Stored* target = y_.at(image, row, 0);
        if (!finish_) {
            for (const Terms& terms : columns_) {
                combine(terms, line + terms.first * channels, channels, channels, target, kUnchanged);
                target += channels;
            }
            return;
        }
        const Finish finish = *finish_;
        const Curve curve(finish);
        for (int64_t column = 0; column < y_.width; ++column, target += channels) {
            const Terms& terms = columns_[column];
            const Real noise = finish.noise_at(image, row, column);
            combine(terms, line + terms.first * channels, channels, channels, target,
                    [&](Vector sum, int64_t c) INLINE_LAMBDA {
                        return curve(sum * finish.scale_at(image * channels + c, kVectorLanes) +
                                     (finish.bias_at(c, kVectorLanes) + noise));
                    });
        }
    }

    const Images x_, y_;
    const Filter filter_;
    const std::vector<Real> column_;
    const Finish* const finish_;
    std::vector<Terms> columns_;
};
