// The geometry and the taps of a resampling.
#pragma once

#include <cmath>
#include <limits>
#include <numeric>

#include "common.h"

// One axis of y[m] = sum_k h[k] * u[m * down + k - pad], where u has input i at i * up and zeros elsewhere.
struct Axis {
    int64_t up, down, pad, taps;

    int64_t first_input(int64_t m) const { return floor_divide(m * down - pad + up - 1); }
    int64_t last_input(int64_t m) const { return floor_divide(m * down - pad + taps - 1); }
    int64_t tap(int64_t m, int64_t input) const { return input * up - (m * down - pad); }
    int64_t max_inputs(int64_t outputs) const { return ((outputs - 1) * down + taps - 1) / up + 1; }
    int64_t period() const { return up / std::gcd(up, down); }

private:
    int64_t floor_divide(int64_t a) const { return (a >= 0 ? a : a - up + 1) / up; }
};

// Mirrored by `filter_of` in library.py.
struct Filter {
    const Real* taps;  // [x.taps] if separable, else [y.taps, x.taps]
    int64_t separable, correlate;
    Axis x, y;
    double gain;

    Real at(int64_t index) const { return taps[correlate ? index : (separable ? 1 : y.taps) * x.taps - 1 - index]; }
};

// A filter and its gain as a sum of separable ones: tap (i, j) is the sum over r of columns[r][i] * rows[r][j].
// StyleGAN3-R's radial filters of 12x12 taps need two to four terms. If more than kMaxRank are needed, or they save
// nothing, there are no columns, and `rows` holds the taps as they are.
struct Factors {
    static constexpr int kMaxRank = 4;

    explicit Factors(const Filter& filter) {
        const int64_t height = filter.y.taps, width = filter.x.taps;
        if (filter.separable) {
            columns.emplace_back(), rows.emplace_back();
            for (int64_t i = 0; i < width; ++i) {
                columns[0].push_back(filter.at(i) * filter.gain);
                rows[0].push_back(filter.at(i));
            }
            return;
        }
        std::vector<double> rest(height * width);
        for (int64_t i = 0; i < height * width; ++i) rest[i] = filter.at(i) * filter.gain;
        if (eliminate(rest, height, width)) return;
        columns.clear(), rows.clear();
        for (int64_t i = 0; i < height; ++i) rows.emplace_back(&rest[i * width], &rest[i * width] + width);
    }

    std::vector<std::vector<Real>> columns, rows;

private:
    // Gaussian elimination with full pivoting, until what is left is as small as the rounding of the filter's sum.
    bool eliminate(std::vector<double> rest, int64_t height, int64_t width) {
        const auto magnitude = [&] {
            return std::accumulate(rest.begin(), rest.end(), 0.0,
                                   [](double sum, double tap) { return sum + std::abs(tap); });
        };
        const double negligible = 8 * std::numeric_limits<Real>::epsilon() * magnitude();
        for (int rank = 1; rank <= kMaxRank && rank * (height + width) < height * width; ++rank) {
            const auto is_smaller = [](double a, double b) { return std::abs(a) < std::abs(b); };
            const int64_t pivot = std::max_element(rest.begin(), rest.end(), is_smaller) - rest.begin();
            auto& row = rows.emplace_back(&rest[pivot / width * width], &rest[pivot / width * width] + width);
            auto& column = columns.emplace_back();
            for (int64_t i = 0; i < height; ++i) column.push_back(rest[i * width + pivot % width] / rest[pivot]);
            for (int64_t i = 0; i < height * width; ++i) rest[i] -= double(column[i / width]) * row[i % width];
            if (magnitude() <= negligible) return true;
        }
        return false;
    }
};
