// What every CPU kernel shares. The library is built once per type of tensor: -DSTORED=float, double or BFloat16.
#pragma once

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <exception>
#include <new>
#include <stdexcept>
#include <thread>
#include <type_traits>
#include <vector>

// All else is hidden. The loader would otherwise let libraries built for different types share their constants.
#if defined(_WIN32)
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C" __attribute__((visibility("default")))
#endif

// The inner loops rely on being unrolled and inlined, so that their arrays become registers.
#define INLINE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")

// What a kernel returns. Mirrored by `call` in library.py. A negative status asks to be called again, with that many
// kilobytes of working memory.
enum Status : int32_t { kDone, kOutOfMemory, kFailed };

struct NeedsScratch {
    size_t bytes;
};

// An exception that left a kernel would end the process, so each one ends in `catch (...) { return failure(); }`.
inline Status failure() noexcept try { throw; } catch (const NeedsScratch& request) {
    return request.bytes >> 10 < INT32_MAX ? Status(-int32_t(request.bytes >> 10) - 1) : kOutOfMemory;
} catch (const std::bad_alloc&) {
    return kOutOfMemory;
} catch (const std::length_error&) {  // A vector was asked for more than can be addressed.
    return kOutOfMemory;
} catch (...) {
    return kFailed;
}

// bfloat16: the upper half of a float.
struct BFloat16 {
    BFloat16() = default;

    BFloat16(float value) {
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

constexpr int64_t kCacheLine = 64;
constexpr uintptr_t kHugePage = 2 << 20;

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Large tensors come fresh from the system, which then faults them in 4 KB at a time. That takes longer than most
// kernels do. NumPy gives the same advice, from the same size on.
inline void prefer_huge_pages([[maybe_unused]] const void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
    const uintptr_t begin = (uintptr_t(data) + kHugePage - 1) & -kHugePage,
                    end = (uintptr_t(data) + bytes) & -kHugePage;
    if (bytes >= 2 * kHugePage) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Hands out the numbers below `total`, each to one thread.
class Queue {
public:
    explicit Queue(int64_t total) : total_(total) {}

    bool take(int64_t& index) { return (index = next_.fetch_add(1, std::memory_order_relaxed)) < total_; }

    // A number for the calling thread, counted from 0, by which it finds its own part of some working memory.
    int64_t join() { return threads_.fetch_add(1, std::memory_order_relaxed); }

private:
    const int64_t total_;
    std::atomic<int64_t> next_{0}, threads_{0};
};

// The threads that a call may use, and their working memory. Mirrored by `call` in library.py.
struct Threads {
    using Work = void (*)(int64_t begin, int64_t end, void* context);

    // PyTorch's own pool, or null where it does not export one (before 2.10). Linking OpenMP ourselves would load a
    // second runtime, which aborts on macOS.
    int32_t (*pool)(int64_t begin, int64_t end, int64_t grain, Work work, void* context);
    int64_t count;
    char* scratch = nullptr;  // The working memory that the kernel has asked for.

    // Calls body(begin, end) on disjoint ranges that cover [0, total). Up to `grain` items stay on one thread.
    // If the body throws on any thread, the first exception is thrown again here, once all have finished.
    template <class Body>
    void parallel_for(int64_t total, int64_t grain, Body body) const {
        struct Job {
            Body body;
            std::atomic<bool> has_failed{false};
            std::exception_ptr error{};
        } job{body};
        // Every way runs this one copy of the body. Inlined copies might round differently from each other.
        const volatile Work work = [](int64_t begin, int64_t end, void* context) {
            Job& job = *static_cast<Job*>(context);
            try {
                job.body(begin, end);
            } catch (...) {
                if (!job.has_failed.exchange(true)) job.error = std::current_exception();
            }
        };
        const int64_t parts = std::min(count, divide_up(total, grain));
        if (parts <= 1) {
            if (total > 0) work(0, total, &job);
        } else if (!pool) {
            on_own_threads(total, parts, work, &job);
        } else if (pool(0, total, grain, work, &job)) {
            throw std::runtime_error("PyTorch's thread pool failed");
        }
        if (job.error) std::rethrow_exception(job.error);
    }

    // Calls worker(queue) once on each thread. For long tasks: with equal shares, a slower core holds up the others.
    template <class Worker>
    void share(int64_t total, int64_t grain, Worker worker) const {
        Queue queue(total);
        parallel_for(std::min(count, divide_up(total, grain)), 1, [&](int64_t, int64_t) { worker(queue); });
    }

private:
    static void on_own_threads(int64_t total, int64_t parts, Work work, void* context) {
        std::vector<std::thread> helpers;
        for (int64_t i = 1; i < parts; ++i) {
            const int64_t begin = total * i / parts, end = total * (i + 1) / parts;
            try {
                helpers.emplace_back(work, begin, end, context);
            } catch (const std::exception&) {  // The system has no room for another thread, so this one does its part.
                work(begin, end, context);
            }
        }
        work(0, total / parts, context);
        for (auto& helper : helpers) helper.join();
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
