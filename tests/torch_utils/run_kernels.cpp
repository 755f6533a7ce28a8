// Runs the CPU kernels on fixed inputs, and writes all results to the file that it is given. It needs no Python, so a
// build for another platform can run under an emulator, and be compared with this machine's.
#include <cstdio>
#include <deque>

#include "filter.h"
#include "filtered_lrelu.h"

extern "C" {
Status convolve(const Threads*, const Images*, const Real*, const Weights*, int64_t, int64_t, int64_t, const Finish*,
                const Images*);
Status weight_gradient(const Threads*, const Images*, const Images*, int64_t, int64_t, const Weights*);
Status direct_y(const Threads*, const Images*, const Weights*, const Images*, int64_t, int64_t);
Status upfirdn2d(const Threads*, const Images*, const Filter*, const Finish*, const Images*);
Status modulate_gradient(const Threads*, const Images*, const Images*, const Images*, const Finish*, const Images*,
                         Real*);
Status bias_act(const Threads*, int64_t, const Stored*, const Real*, int64_t, int64_t, double, double, double, Stored*);
Status filtered_lrelu(const Threads*, const Images*, const Scales*, const Filter*, const Activation*, const Filter*,
                      const Images*);
Status filtered_lrelu_gradient(const Threads*, const Images*, const Scales*, const Filter*, const Activation*,
                               const Filter*, const Images*, const Images*, Real*);
}

std::vector<char> scratch(64 << 20);
const Threads kThreads{nullptr, 3, scratch.data()};
std::FILE* results;

// Odd eighths, whose sums of products are exact. So no platform can round a value to the other side of a kink.
float* values(int64_t count) {
    static std::deque<std::vector<float>> kept;
    static uint32_t state = 1;
    for (float& value : kept.emplace_back(count)) value = ((state = state * 1664525 + 1013904223) >> 29) / 4.f - 0.875f;
    return kept.back().data();
}

Images image(int64_t channels, int64_t side) {
    return {values(2 * channels * side * side),
            2,
            channels,
            side,
            side,
            channels * side * side,
            1,
            channels * side,
            channels};
}

Weights weight(int64_t outputs, int64_t inputs, int64_t taps) {
    return {values(outputs * inputs * taps * taps),
            outputs,
            inputs,
            taps,
            taps,
            inputs * taps * taps,
            taps * taps,
            taps,
            1};
}

Filter filter(int64_t taps, int64_t up, int64_t down, int64_t pad, bool is_symmetric) {
    float* const f = values(taps);
    if (is_symmetric) std::reverse_copy(f, f + taps / 2, f + taps / 2);
    return {f, 1, 0, {up, down, pad, taps}, {up, down, pad, taps}, 1};
}

// Each result follows its length.
void keep(Status status, const Images& result) {
    const float count = result.count * result.count_stride;
    if (status != kDone) throw std::runtime_error("a kernel failed");
    std::fwrite(&count, sizeof count, 1, results), std::fwrite(result.data, sizeof(float), count, results);
}

int main(int, char** arguments) {
    results = std::fopen(arguments[1], "wb");
    const Finish nothing{nullptr, {}, 1, nullptr, 1, 1, INFINITY, {}};
    const Finish finish{values(2 * 131), {}, 1, values(131), 0.2, 1.4, 50, {}};
    const int64_t cases[][7] = {// Inputs, outputs, taps, stride, padding, and the sides of x and y.
                                {19, 21, 3, 1, 1, 13, 13}, {67, 70, 3, 1, 1, 12, 12}, {67, 70, 3, 1, 2, 12, 14},
                                {19, 21, 3, 2, 0, 13, 6},  {19, 21, 3, -2, 0, 6, 13}, {130, 131, 1, 1, 0, 5, 5},
                                {19, 21, 1, 1, 0, 5, 5},   {19, 3, 1, 1, 0, 5, 5}};
    for (const auto [inputs, outputs, taps, stride, padding, x_side, y_side] : cases) {
        const Images x = image(inputs, x_side), y = image(outputs, y_side);
        const Weights w = weight(outputs, inputs, taps);
        const Finish* const last = stride < 0 || padding == 2 ? &nothing : &finish;
        keep(convolve(&kThreads, &x, values(2 * inputs), &w, 0, stride, padding, last, &y), y);
        if (stride > 0) keep(direct_y(&kThreads, &x, &w, &y, stride, padding), y);
        if (stride > 0 && taps == 3) keep(weight_gradient(&kThreads, &x, &y, stride, padding, &w), w);
    }
    const Images x = image(19, 20), y = image(19, 20), dx = image(19, 20);
    for (const int64_t taps : {4, 7}) {
        const Filter blur = filter(taps, 1, 1, taps / 2, false);
        keep(upfirdn2d(&kThreads, &x, &blur, &finish, &y), y);
    }
    keep(bias_act(&kThreads, 2 * x.count_stride, x.data, values(19), 19, 1, 0.2, 1.4, 1, y.data), y);
    keep(modulate_gradient(&kThreads, &x, &y, &x, &finish, &dx, values(2 * 3 * 19)), dx);
    for (const int64_t up : {2, 4})
        for (const bool is_symmetric : {true, false}) {
            const Filter first = filter(6 * up, up, 1, 9, is_symmetric), second = filter(12, 1, 2, 0, is_symmetric);
            const Scales scales{values(2 * 19), values(19), {values(2 * 19), 1e-9}};
            std::vector<uint32_t> record(3 * 50 * 50);
            Activation activation{record.data(), 0, 50, 50, 0.25, 2.7};
            keep(filtered_lrelu(&kThreads, &x, &scales, &first, &activation, &second, &y), y);
            const Filter back_up{second.taps, 1, 1, {2, 1, 11, 12}, {2, 1, 11, 12}, 1};
            const Filter back_down{first.taps, 1, 1, {1, up, 6 * up - 10, 6 * up}, {1, up, 6 * up - 10, 6 * up}, 1};
            activation.replay = 1;
            keep(filtered_lrelu_gradient(&kThreads, &x, &scales, &back_up, &activation, &back_down, &dx, &y,
                                         values(3 * 2 * 19)),
                 dx);
        }
    return std::fclose(results);
}
