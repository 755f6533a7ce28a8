// Allocation and copies. A read gives back what was uploaded to exactly that place. Anything else was "computed":
// it reads as zeros or, if it is a single byte, as true.
#include <sys/mman.h>

#include <cstring>
#include <set>
#include <vector>

#include "card.h"

namespace {

// Scalars are left out, because the allocator soon gives their places to results of the same size.
constexpr size_t kSmallestKept = 9, kLargestKept = 16 << 20;

struct Block {
    size_t bytes;
    int device;
};

std::mutex lock;
std::map<const char*, Block> blocks;
std::map<const char*, std::vector<char>> uploads;
std::set<const void*> pinned;
size_t used_bytes[kCards];

void forget_uploads(const void* start, size_t bytes) {
    const char* begin = static_cast<const char*>(start);
    uploads.erase(uploads.lower_bound(begin), uploads.lower_bound(begin + bytes));
}

const std::vector<char>* upload_at(const void* start, size_t bytes) {
    const auto found = uploads.find(static_cast<const char*>(start));
    return found != uploads.end() && found->second.size() == bytes ? &found->second : nullptr;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** start, size_t bytes) {
    const std::lock_guard guard(lock);
    devices_in_use |= 1 << current_device;
    if (used_bytes[current_device] + bytes > kTotalBytes && !kSpills) return refuse(cudaErrorMemoryAllocation);
    *start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    blocks[static_cast<char*>(*start)] = {bytes, current_device};
    used_bytes[current_device] += bytes;
    return cudaSuccess;
}

cudaError_t cudaFree(void* start) {
    if (!start) return cudaSuccess;
    if (recording.stream) return refuse_while_recording();
    const std::lock_guard guard(lock);
    const Block block = blocks.extract(static_cast<char*>(start)).mapped();
    used_bytes[block.device] -= block.bytes;
    forget_uploads(start, block.bytes);
    munmap(start, block.bytes);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    *total = kTotalBytes;
    *free = kTotalBytes - std::min(used_bytes[current_device], kTotalBytes);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned) {
    const std::lock_guard guard(lock);
    pinned.insert(*start = aligned_alloc(4096, (bytes + 4095) / 4096 * 4096));
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void* start) {
    const std::lock_guard guard(lock);
    pinned.erase(start);
    free(start);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
    const std::lock_guard guard(lock);
    const char* address = static_cast<const char*>(pointer);
    *attributes = {};
    attributes->type = pinned.count(pointer) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
    if (auto block = blocks.upper_bound(address); block != blocks.begin()) {
        if (--block; address < block->first + block->second.bytes)
            attributes->type = cudaMemoryTypeDevice, attributes->device = block->second.device;
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    null_gpu_queue(stream);
    const std::lock_guard guard(lock);
    if (kind == cudaMemcpyDeviceToHost) {
        const auto* known = upload_at(source, bytes);
        known ? memcpy(target, known->data(), bytes) : memset(target, bytes == 1, bytes);
        return cudaSuccess;
    }
    std::vector<char> values;
    if (kind != cudaMemcpyHostToDevice) {
        if (const auto* known = upload_at(source, bytes)) values = *known;
    } else if (bytes >= kSmallestKept && bytes <= kLargestKept) {
        values.assign(static_cast<const char*>(source), static_cast<const char*>(source) + bytes);
    }
    forget_uploads(target, bytes);
    if (!values.empty()) uploads[static_cast<char*>(target)] = std::move(values);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
    if (const cudaError_t error = cudaDeviceSynchronize()) return error;
    return cudaMemcpyAsync(target, source, bytes, kind, nullptr);
}

// What another rank sends is not known here. The sender forgets it too, so that the ranks agree.
int ncclBcast(void* tensor, size_t, int, int, void*, cudaStream_t stream) {
    null_gpu_queue(stream);
    const std::lock_guard guard(lock);
    return forget_uploads(tensor, 1), 0;
}

int ncclBroadcast(const void*, void* tensor, size_t count, int type, int root, void* group, cudaStream_t stream) {
    return ncclBcast(tensor, count, type, root, group, stream);
}

cudaError_t cudaMemsetAsync(void* target, int, size_t bytes, cudaStream_t stream) {
    null_gpu_queue(stream);
    const std::lock_guard guard(lock);
    forget_uploads(target, bytes);
    return cudaSuccess;
}
}
