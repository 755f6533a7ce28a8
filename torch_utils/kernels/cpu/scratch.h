// Working memory for one call. Fresh pages cost about as much as the work that is done in them, so one buffer is kept
// between calls. It holds no results, and calls that run at the same time get a buffer each.
#pragma once

#include <memory>

#include "common.h"

class Scratch {
public:
    explicit Scratch(size_t bytes) : buffer_(spare().exchange(nullptr)) {
        if (buffer_ && buffer_->size >= bytes) return;
        buffer_.reset();
        buffer_ = std::make_unique<Buffer>(bytes);
    }

    ~Scratch() {
        if (buffer_->size <= kMostKept) delete spare().exchange(buffer_.release());
    }

    // The next `count` elements, which are not cleared. Each request may use up to a cache line more than its size.
    template <class T>
    T* take(int64_t count) {
        T* const result = reinterpret_cast<T*>(buffer_->start + used_);
        used_ += divide_up(count * sizeof(T), kCacheLine) * kCacheLine;
        return result;
    }

private:
    // Only the pages that are used take memory. A smaller buffer would come from the heap, and leave holes as it grew.
    static constexpr size_t kLeastSize = 64 << 20;
    static constexpr size_t kMostKept = 256 << 20;

    struct Buffer {
        explicit Buffer(size_t bytes)
            : size(std::max(bytes, kLeastSize)),
              memory(new char[size + kHugePage]),
              start(memory.get() + (-uintptr_t(memory.get()) & (kHugePage - 1))) {
            prefer_huge_pages(start, size);
        }

        const size_t size;
        const std::unique_ptr<char[]> memory;
        char* const start;
    };

    static std::atomic<Buffer*>& spare() {
        static std::atomic<Buffer*> kept{nullptr};
        return kept;
    }

    std::unique_ptr<Buffer> buffer_;
    size_t used_ = 0;
};
