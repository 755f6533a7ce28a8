// The calls of cuDNN, cuBLAS and NCCL whose answers PyTorch reads. build.py gives all the others an empty body.
#include "card.h"

namespace {

// cudnnConvolutionFwdAlgoPerf_t and its two siblings.
struct Algorithm {
    int number = 1, status = 0;
    float milliseconds = 1;
    size_t workspace_bytes = 0;
    int is_deterministic = 1, math_type = 3, reserved[3] = {};
};

int offer_one(int* count, Algorithm* algorithms) { return *count = 1, *algorithms = Algorithm{}, 0; }

}  // namespace

extern "C" {

// For a library's kernel, which goes to whichever stream PyTorch last gave that library.
int null_gpu_library_launch() { return null_gpu_queue(recording.stream), 0; }

#define CONVOLUTION(find, get, workspace)                                                                      \
    int find(void*, void*, void*, void*, void*, void*, void*, void*, int, int* count, Algorithm* algorithms) { \
        if (recording.stream) fault("cuDNN timed its algorithms during a recording");                          \
        return offer_one(count, algorithms);                                                                   \
    }                                                                                                          \
    int get(void*, void*, void*, void*, void*, int, int* count, Algorithm* algorithms) {                       \
        return offer_one(count, algorithms);                                                                   \
    }                                                                                                          \
    int workspace(void*, void*, void*, void*, void*, int, size_t* bytes) { return *bytes = 0, 0; }

CONVOLUTION(cudnnFindConvolutionForwardAlgorithmEx, cudnnGetConvolutionForwardAlgorithm_v7,
            cudnnGetConvolutionForwardWorkspaceSize)
CONVOLUTION(cudnnFindConvolutionBackwardDataAlgorithmEx, cudnnGetConvolutionBackwardDataAlgorithm_v7,
            cudnnGetConvolutionBackwardDataWorkspaceSize)
CONVOLUTION(cudnnFindConvolutionBackwardFilterAlgorithmEx, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
            cudnnGetConvolutionBackwardFilterWorkspaceSize)

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void*, int, int, void*, void*, void*, void*, void*,
                                                             size_t* bytes) {
    return *bytes = 0, 0;
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void*, int, int, void*, void*, void*, void*, void*, void*, void*,
                                                      size_t* bytes) {
    return *bytes = 0, 0;
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void*, int, int, void*, void*, size_t* bytes) {
    return *bytes = 0, 0;
}

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* count) {
    return *count = 1, 0;
}

int cublasGetMathMode(void*, int* mode) { return *mode = 0, 0; }
int ncclCommGetAsyncError(void*, int* error) { return *error = 0, 0; }
}
