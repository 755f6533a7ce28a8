// The CUDA runtime's devices, launches, streams and graphs. A stream's handle holds the number of its device.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>

#include "card.h"

namespace {

struct Configuration {
    dim3 grid, block;
    size_t shared_bytes;
    void* stream;
};

thread_local cudaError_t last_error;
thread_local Configuration configuration;
std::atomic<long> streams;

int device_of(void* stream) { return (reinterpret_cast<long>(stream) >> 24) - 1; }

cudaError_t launch(dim3 grid, dim3 block, void* stream) {
    if (kIsUnsupported) return refuse(cudaErrorNoKernelImageForDevice);
    const bool fits = grid.x - 1 < 0x7fffffff && grid.y - 1 < 65535 && grid.z - 1 < 65535;
    if (!fits || block.x * block.y * block.z > 1024) return refuse(cudaErrorInvalidConfiguration);
    if (stream && stream == recording.stream && recording.is_invalid) return refuse(cudaErrorStreamCaptureInvalidated);
    null_gpu_queue(stream);
    return cudaSuccess;
}

cudaError_t wait() {
    ++null_gpu_counts.waits;
    return cudaSuccess;
}

// Each process adds a line to the file that NULL_GPU_REPORT names.
__attribute__((destructor)) void report() {
    const char* path = getenv("NULL_GPU_REPORT");
    const Counts& c = null_gpu_counts;
    if (FILE* file = path && c.launches ? fopen(path, "a") : nullptr) {
        fprintf(file, "%d %ld %ld %ld %ld %ld %ld %ld\n", +devices_in_use, +c.launches, +c.own_launches, +c.waits,
                +c.recordings, +c.replays, +c.replayed_launches, +c.faults);
        fclose(file);
    }
}

}  // namespace

void fault(const char* what) {
    ++null_gpu_counts.faults;
    fprintf(stderr, "Null GPU: %s\n", what);
}

cudaError_t refuse(cudaError_t error) { return last_error = error; }

cudaError_t refuse_while_recording() {
    recording.is_invalid = true;
    return refuse(cudaErrorStreamCaptureUnsupported);
}

extern "C" {

Counts null_gpu_counts;

void null_gpu_queue(void* stream) {
    devices_in_use |= 1 << current_device;
    if (stream && device_of(stream) != current_device) fault("work was queued on another device's stream");
    if (recording.stream && stream == recording.stream) {
        ++recording.launches[recording.number];
        return;
    }
    ++null_gpu_counts.launches;
}

cudaError_t cudaGetLastError() {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetDeviceCount(int* count) {
    if (kDriverVersion / 1000 < CUDART_VERSION / 1000) return refuse(cudaErrorInsufficientDriver);
    return *count = kCards, cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return devices_in_use |= 1 << (current_device = device), cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = kDriverVersion, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* most) { return *least = 0, *most = -3, cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
    return *value = device_attribute(attribute), cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
    return snprintf(text, length, "0000:0%d:00.0", device), cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
    *card = {};
    strcpy(card->name, "Null GPU");
    card->major = kCapability / 10, card->minor = kCapability % 10;
    card->totalGlobalMem = kTotalBytes, card->l2CacheSize = 40 << 20, card->unifiedAddressing = 1;
    card->warpSize = 32, card->multiProcessorCount = kMultiprocessors;
    card->maxThreadsPerBlock = 1024, card->maxThreadsPerMultiProcessor = 2048, card->maxBlocksPerMultiProcessor = 32;
    card->sharedMemPerBlock = 49152, card->sharedMemPerBlockOptin = card->sharedMemPerMultiprocessor = 101376;
    card->regsPerBlock = card->regsPerMultiprocessor = 65536;
    card->maxGridSize[0] = 0x7fffffff, card->maxGridSize[1] = card->maxGridSize[2] = 65535;
    card->maxThreadsDim[0] = card->maxThreadsDim[1] = 1024, card->maxThreadsDim[2] = 64;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
    *attributes = {};
    attributes->binaryVersion = kCapability;  // Attention refuses kernels that were built for an older card.
    return attributes->maxThreadsPerBlock = 1024, attributes->numRegs = 32, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
    return *blocks = 4, cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (!*function) *function = reinterpret_cast<void*>(+[] { return 0; });
    if (result) *result = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

// What nvcc makes of kernel<<<...>>>(...).
void** __cudaRegisterFatBinary(void*) {
    static void* handle;
    return &handle;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
    return configuration = {grid, block, shared_bytes, stream}, 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
    *grid = configuration.grid, *block = configuration.block;
    return *shared_bytes = configuration.shared_bytes, *stream = configuration.stream, cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) { return *kernel = function, cudaSuccess; }

cudaError_t __cudaLaunchKernel(void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
    return launch(grid, block, stream);
}

cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
    return launch(grid, block, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void*, void**) {
    return launch(given->gridDim, given->blockDim, given->stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
    return *stream = reinterpret_cast<cudaStream_t>(((current_device + 1L) << 24) + 16 * ++streams), cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return stream && stream == recording.stream ? refuse_while_recording() : wait();
}

cudaError_t cudaDeviceSynchronize() { return recording.stream ? refuse_while_recording() : wait(); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return wait(); }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = reinterpret_cast<cudaEvent_t>(8), cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t, cudaEvent_t) { return *ms = 1, cudaSuccess; }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t, unsigned) {
    if (recording.stream && stream != recording.stream) fault("another stream waits for one that is being recorded");
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    if (!stream || recording.stream) return refuse(cudaErrorStreamCaptureUnsupported);
    recording.launches[++recording.number] = 0;
    return recording.stream = stream, recording.is_invalid = false, cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    if (stream != recording.stream) return refuse(cudaErrorIllegalState);
    recording.stream = nullptr;
    if (recording.is_invalid) return *graph = nullptr, refuse(cudaErrorStreamCaptureInvalidated);
    ++null_gpu_counts.recordings;
    return *graph = reinterpret_cast<cudaGraph_t>(recording.number), cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    const auto active = recording.is_invalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
    return *status = stream && stream == recording.stream ? active : cudaStreamCaptureStatusNone, cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* number,
                                     cudaGraph_t* graph, const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
    if (number) *number = recording.number;
    if (graph) *graph = reinterpret_cast<cudaGraph_t>(recording.number);
    if (dependencies) *dependencies = 0;
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
    return *count = recording.launches[reinterpret_cast<size_t>(graph)], cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
    return *executable = reinterpret_cast<cudaGraphExec_t>(graph), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t) {
    ++null_gpu_counts.replays;
    null_gpu_counts.replayed_launches += recording.launches[reinterpret_cast<size_t>(executable)];
    return cudaSuccess;
}
}
