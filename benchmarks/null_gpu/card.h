// The state of two cards that compute nothing. Memory is reserved but never touched.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

inline long setting(const char* name, long otherwise) {
    const char* value = getenv(name);
    return value ? atol(value) : otherwise;
}

// `Card` in __init__.py explains these.
inline const size_t kTotalBytes = size_t(setting("NULL_GPU_MEGABYTES", 81000)) << 20;
inline const int kCapability = setting("NULL_GPU_CAPABILITY", 80);
inline const int kDriverVersion = setting("NULL_GPU_DRIVER", CUDART_VERSION);
inline const bool kSpills = setting("NULL_GPU_SPILLS", 0);
inline const bool kIsUnsupported = setting("NULL_GPU_UNSUPPORTED", 0);
constexpr int kCards = 2, kMultiprocessors = 108;

// Mirrored by `Counts` in __init__.py, which explains them.
struct Counts {
    std::atomic<long> launches, own_launches, waits, recordings, replays, replayed_launches, faults;
};

// Counts a use of CUDA that a real card would refuse or get wrong, and says what it was.
void fault(const char* what);

extern "C" {
extern Counts null_gpu_counts;

// Counts a kernel or a copy that is queued on `stream`.
void null_gpu_queue(void* stream);
}

inline thread_local int current_device;
inline std::atomic<int> devices_in_use;  // A bit for each one that has a context.

// The stream that is being recorded as a graph, if any. One recording at a time is all that training makes.
struct Recording {
    std::atomic<void*> stream;
    bool is_invalid;
    unsigned long long number;
    std::map<unsigned long long, long> launches;  // By number.
};
inline Recording recording;

inline int device_attribute(int attribute) {
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: return kCapability / 10;
        case cudaDevAttrComputeCapabilityMinor: return kCapability % 10;
        case cudaDevAttrMultiProcessorCount: return kMultiprocessors;
        case cudaDevAttrWarpSize: return 32;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 101376;
        default: return 1024;
    }
}

// Returns an error, and keeps it for cudaGetLastError.
cudaError_t refuse(cudaError_t error);

// For a call that a recording cannot survive. As on a card, the recording then fails when it ends.
cudaError_t refuse_while_recording();
