// Working memory for one call. A large amount is lent by the caller, which has pages that need no fault.
#pragma once

#include <memory>

#include "common.h"

class Scratch {
public:
    // This must come before the kernel writes anything, because it may end the call in order to ask for memory.
    Scratch(const Threads& threads, size_t bytes) : next_(threads.scratch) {
        if (bytes > kMostOwnBytes && !next_) throw NeedsScratch{bytes + kCacheLine};
        if (!next_) own_.reset(next_ = new char[bytes + kCacheLine]);
        prefer_huge_pages(next_, bytes);
    }

    // The next `count` elements, which are not cleared. Each request but the first may skip up to a cache line.
    template <class T>
    T* take(int64_t count) {
        T* const result = reinterpret_cast<T*>(next_ + (-uintptr_t(next_) & (kCacheLine - 1)));
        next_ = reinterpret_cast<char*>(result + count);
        return result;
    }

private:
    static constexpr size_t kMostOwnBytes = 1 << 20;

    char* next_;
    std::unique_ptr<char[]> own_;
};
