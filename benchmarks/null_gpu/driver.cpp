// The driver API, through which our own kernels are launched. A context, module or function is its device plus one.
#include <dlfcn.h>

#include <cstring>
#include <vector>

#include "card.h"

namespace {

thread_local std::vector<int> pushed_over;

template <class Handle>
Handle handle_of(int device) {
    return reinterpret_cast<Handle>(device + 1L);
}

}  // namespace

extern "C" {

// NVRTC would go on to ask for the driver's private tables, and works without a driver.
CUresult cuInit(unsigned) {
    Dl_info caller;
    dladdr(__builtin_return_address(0), &caller);
    return strstr(caller.dli_fname, "nvrtc") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuGetExportTable(const void** table, const CUuuid*) { return *table = nullptr, CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuDriverGetVersion(int* version) { return *version = kDriverVersion, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "refused by the null GPU", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = kCards, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int index) { return *device = index, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return strcpy(name, "Null GPU"), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    return *value = device_attribute(attribute), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    devices_in_use |= 1 << device;
    return *context = handle_of<CUcontext>(device), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned*, int* is_active) {
    return *is_active = devices_in_use >> device & 1, CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return *context = handle_of<CUcontext>(current_device), CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext context) {
    pushed_over.push_back(current_device);
    return current_device = reinterpret_cast<long>(context) - 1, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    if (context) cuCtxGetCurrent(context);
    current_device = pushed_over.back();
    return pushed_over.pop_back(), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
    if (recording.stream) fault("a kernel was loaded during a recording");
    return *module = handle_of<CUmodule>(current_device), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
    return *function = reinterpret_cast<CUfunction>(module), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream stream, void**, void**) {
    if (function != handle_of<CUfunction>(current_device)) fault("a kernel was launched in another device's context");
    if (recording.stream && stream != recording.stream) fault("a kernel was left out of a recording");
    ++null_gpu_counts.own_launches;
    return null_gpu_queue(stream), CUDA_SUCCESS;
}
}
