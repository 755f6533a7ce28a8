// What every CPU kernel shares. The library is built once per type of tensor: -DSTORED=float, double or Brain.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <thread>
#include <type_traits>
#include <vector>

// All else is hidden. The loader would otherwise let libraries built for different types share their constants.
#define EXPORT extern "C" __attribute__((visibility("default")))

// bfloat16: the upper half of a float.
struct Brain {
    Brain() = default;

    Brain(float value) {
        uint32_t word;
        std::memcpy(&word, &value, sizeof word);
        bits = rounded(word);
    }

    operator float() const {
        const uint32_t word = uint32_t(bits) << 16;
        float value;
        std::memcpy(&value, &word, sizeof value);
        return value;
    }

    // To nearest, ties to even, for the bits of a float or a vector of them. NaN stays NaN.
    template <class T>
    static T rounded(T word) {
        return ((word & 0x7fffffff) > 0x7f800000 ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16;
    }

    uint16_t bits;
};

using Stored = STORED;                                                // Images.
using Real = std::conditional_t<sizeof(Stored) == 8, double, float>;  // Arithmetic, weights, filters and biases.

constexpr int64_t kPointwiseGrain = 32768;  // PyTorch's own threshold for threading a pointwise op.

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Large tensors come fresh from the system, which then faults them in 4 KB at a time. That takes longer than most
// kernels do. NumPy gives the same advice, from the same size on.
inline void prefer_huge_pages([[maybe_unused]] const void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kPage = 2 << 20;
    const uintptr_t begin = (uintptr_t(data) + kPage - 1) & -kPage, end = (uintptr_t(data) + bytes) & -kPage;
    if (bytes >= 2 * kPage) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Hands out the numbers below `total`, each to one thread.
class Queue {
public:
    explicit Queue(int64_t total) : total_(total) {}

    bool take(int64_t& index) { return (index = next_.fetch_add(1, std::memory_order_relaxed)) < total_; }

private:
    const int64_t total_;
    std::atomic<int64_t> next_{0};
};

// The threads a call may use. Mirrored by `call` in library.py.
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
        // Every way runs this one copy of the body. Inlined copies might round differently from each other.
        const volatile Work work = [](int64_t begin, int64_t end, void* body) {
            (*static_cast<Body*>(body))(begin, end);
        };
        if (parts <= 1) {
            if (total > 0) work(0, total, &body);
            return 0;
        }
        if (pool) return pool(0, total, grain, work, &body);
        std::vector<std::thread> helpers;
        for (int64_t i = 1; i < parts; ++i)
            helpers.emplace_back(Work(work), total * i / parts, total * (i + 1) / parts, &body);
        work(0, total / parts, &body);
        for (auto& helper : helpers) helper.join();
        return 0;
    }

    // Calls worker(queue) once on each thread. For long tasks: with equal shares, a slower core holds up the others.
    template <class Worker>
    int32_t share(int64_t total, int64_t grain, Worker worker) const {
        Queue queue(total);
        return parallel_for(std::min(count, divide_up(total, grain)), 1, [&](int64_t, int64_t) { worker(queue); });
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
