// What every CPU kernel shares. The library is built once per scalar type, with -DREAL=float or -DREAL=double.
#pragma once

#include <algorithm>
#include <cstdint>
#include <thread>
#include <vector>

using Real = REAL;

// The threads a call may use. Mirrored by `Threads` in __init__.py.
struct Threads {
    using Work = void (*)(int64_t begin, int64_t end, void* context);

    // PyTorch's own pool, or null where it does not export one (before 2.10). Linking OpenMP ourselves would load a
    // second runtime, which aborts on macOS.
    int32_t (*pool)(int64_t begin, int64_t end, int64_t grain, Work work, void* context);
    int64_t count;

    // Calls body(begin, end) on disjoint ranges that cover [0, total). Up to `grain` items stay on one thread.
    template <class Body>
    int32_t parallel_for(int64_t total, int64_t grain, Body body) const {
        const int64_t parts = std::min(count, (total + grain - 1) / grain);
        if (parts <= 1) {
            if (total > 0) body(0, total);
            return 0;
        }
        if (pool) {
            Work work = [](int64_t begin, int64_t end, void* context) { (*static_cast<Body*>(context))(begin, end); };
            return pool(0, total, grain, work, &body);
        }
        std::vector<std::thread> helpers;
        for (int64_t i = 1; i < parts; ++i) helpers.emplace_back(body, total * i / parts, total * (i + 1) / parts);
        body(0, total / parts);
        for (auto& helper : helpers) helper.join();
        return 0;
    }
};

// These two work on scalars and on vectors alike, and let NaN through.
template <class T>
inline T leaky(T value, Real slope) {
    return value > 0 ? value : value * slope;
}

template <class T>
inline T clipped(T value, Real limit) {
    const T high = limit - T{}, low = -high;
    value = high < value ? high : value;
    return low > value ? low : value;
}
