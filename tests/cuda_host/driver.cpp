// A libcuda whose GPU is this process. A thread of a block is a fiber, and a barrier yields. It is compiled against the
// real cuda.h, and refuses what the real driver would: a missing or foreign context, a foreign stream, a bad grid.
#include <cuda.h>
#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "traffic.h"

struct Entry {
    void (*run)(void**);
    int threads;
    char *shared, *shared_end;
};

struct CUctx_st {
    int device;
};
struct CUmod_st {
    void* library;
    CUcontext context;
};
struct CUfunc_st {
    const Entry* entry;
    CUcontext context;
};

extern "C" {
struct Position {
    unsigned x;
} threadIdx, blockIdx;

// Set and read by tests. A stream is null, or 100 * (device + 1) plus anything below 100.
long long reverse_order = 0, first_block = 0, last_block = -1, cuda_version = 13000, capabilities[2] = {80, 80};
long long launches = 0, last_device = -1, last_stream = -1;
}

namespace {

constexpr size_t kStackBytes = 256 << 10;

// Fibers switch with the compiler's own setjmp and longjmp, because swapcontext makes a system call every time.
using Jump = void* [5];

struct Fiber {
    Jump start = {}, barrier;
    std::vector<char> stack = std::vector<char>(kStackBytes);
    bool started, finished;
};

bool initialised = false;
CUctx_st contexts[2] = {{0}, {1}};
thread_local std::vector<CUcontext> context_stack;
std::vector<Fiber> fibers(256);
Jump scheduler;
const Entry* running;
void** arguments;

CUcontext current() { return context_stack.empty() ? nullptr : context_stack.back(); }

[[gnu::noinline]] void jump(Jump target) { __builtin_longjmp(target, 1); }

// Never returns, so that `start` stays valid for every later block.
void fiber_main() {
    __builtin_setjmp(fibers[threadIdx.x].start);
    running->run(arguments);
    fibers[threadIdx.x].finished = true;
    jump(scheduler);
}

// Runs the fiber until its next barrier, or its end.
[[gnu::noinline]] void advance(Fiber& fiber) {
    if (__builtin_setjmp(scheduler)) return;
    if (std::exchange(fiber.started, true)) jump(fiber.barrier);
    if (fiber.start[0]) jump(fiber.start);
    ucontext_t context;  // Only its first use needs a context, to get onto its own stack.
    getcontext(&context);
    context.uc_stack = {fiber.stack.data(), 0, kStackBytes};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

// Whether all threads met at every barrier.
bool run_block(unsigned threads) {
    // All ones is NaN in every format. A plain loop, because memset would object to a sanitiser's red zones.
    for (volatile char* byte = running->shared; byte < running->shared_end; ++byte) *byte = -1;
    for (unsigned i = 0; i < threads; ++i) fibers[i].started = fibers[i].finished = false;
    for (unsigned finished = 0; finished < threads;) {
        for (unsigned i = 0; i < threads; ++i) {
            threadIdx.x = reverse_order ? threads - 1 - i : i;
            Fiber& fiber = fibers[threadIdx.x];
            traffic::resume(threadIdx.x, fiber.stack.data(), kStackBytes);
            advance(fiber);
            finished += fiber.finished;
        }
        traffic::settle(running->shared, running->shared_end);
        if (finished && finished < threads) return false;
    }
    return true;
}

CUresult checked(CUdevice device) {
    return !initialised ? CUDA_ERROR_NOT_INITIALIZED : device == 0 || device == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace

extern "C" void __syncthreads() {
    if (!__builtin_setjmp(fibers[threadIdx.x].barrier)) jump(scheduler);
}

CUresult cuInit(unsigned) { return initialised = true, CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return *version = cuda_version, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "refused by the host driver", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = 2, checked(0); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = ordinal, checked(ordinal); }

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    snprintf(name, length, "Host sm_%lld", capabilities[device & 1]);
    return checked(device);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = capabilities[device & 1] / 10;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = capabilities[device & 1] % 10;
    else return CUDA_ERROR_INVALID_VALUE;
    return checked(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return *context = &contexts[device & 1], checked(device);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    if (context != &contexts[0] && context != &contexts[1]) return CUDA_ERROR_INVALID_CONTEXT;
    return context_stack.push_back(context), CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    if (!(*context = current())) return CUDA_ERROR_INVALID_CONTEXT;
    return context_stack.pop_back(), CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current(), CUDA_SUCCESS; }

// An image is "HOST", a length of four bytes, and a shared library.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
    if (memcmp(image, "HOST", 4)) return CUDA_ERROR_INVALID_IMAGE;
    char path[] = "/tmp/host-kernel-XXXXXX";
    const int file = mkstemp(path), size = static_cast<const int*>(image)[1];
    const bool written = write(file, static_cast<const char*>(image) + 8, size) == size;
    close(file);
    *module = new CUmod_st{written ? dlopen(path, RTLD_NOW) : nullptr, current()};
    unlink(path);
    return (*module)->library ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    const void* entry = dlsym(module->library, (std::string(name) + "_entry").c_str());
    *function = new CUfunc_st{static_cast<const Entry*>(entry), module->context};
    return entry ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
    if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
    const long long handle = reinterpret_cast<long long>(stream);
    if (function->context != current() || (handle && handle / 100 - 1 != current()->device)) return CUDA_ERROR_INVALID_HANDLE;
    if (!blocks || blocks >> 31 || grid_y * grid_z * block_y * block_z != 1 || shared_bytes || extra) return CUDA_ERROR_INVALID_VALUE;
    if (threads != unsigned(function->entry->threads) || threads > fibers.size()) return CUDA_ERROR_INVALID_VALUE;
    ++launches, last_device = current()->device, last_stream = handle;
    running = function->entry, arguments = parameters;

    // Negative bounds count from the end, as in Python.
    const long long first = std::max(0ll, first_block + (first_block < 0) * (long long)blocks);
    const long long last = std::min(blocks - 1ll, last_block + (last_block < 0) * (long long)blocks);
    for (long long i = first; i <= last; ++i) {
        blockIdx.x = reverse_order ? first + last - i : i;
        if (!run_block(threads)) return CUDA_ERROR_LAUNCH_FAILED;
    }
    return CUDA_SUCCESS;
}
