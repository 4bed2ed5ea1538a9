// CUDA's driver API, through which Triton and Inductor launch their kernels, and the GPU suite lists the GPUs.

#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>

#include "device.h"

using namespace simulated;

namespace {

// The two APIs number their errors alike.
CUresult as_result(cudaError_t error) { return static_cast<CUresult>(error); }

template <class Value, class Given> CUresult give(Value *to, Given value) {
    *to = value;
    return CUDA_SUCCESS;
}

CUcontext context_of(int number) { return reinterpret_cast<CUcontext>(&gpu(number)); }

CUresult launch_function(CUfunction function, CUstream stream) {
    return as_result(gpu_call([&] { return launch(stream_of(stream), kernel_name(function)); }));
}

} // namespace

extern "C" {

CUresult cuInit(unsigned) { return gpu_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuDriverGetVersion(int *version) { return give(version, CUDA_RELEASE); }

CUresult cuGetErrorString(CUresult error, const char **text) {
    // NVIDIA's own runtime has the words, once PyTorch has loaded it.
    auto words_for = reinterpret_cast<const char *(*)(int)>(dlsym(RTLD_DEFAULT, "cudaGetErrorString"));
    return words_for != nullptr ? give(text, words_for(error)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) { return give(count, gpu_count()); }

CUresult cuDeviceGet(CUdevice *device, int number) { return give(device, number); }

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
    snprintf(name, size, "Simulated GPU");
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return give(bytes, MEMORY_BYTES); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) { return give(value, attribute(which)); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
    *flags = 0;
    return give(is_active, gpu(device).has_context);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = context_of(device);
    return as_result(cudaSetDevice(device));
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    int number = current_gpu_number();
    return give(context, gpu(number).has_context ? context_of(number) : nullptr);
}

CUresult cuCtxGetDevice(CUdevice *device) { return give(device, current_gpu_number()); }

CUresult cuCtxGetLimit(size_t *value, CUlimit) { return give(value, 1 << 20); }

CUresult cuModuleLoadData(CUmodule *module, const void *) {
    static char any_module;
    *module = reinterpret_cast<CUmodule>(&any_module);
    return as_result(gpu_call([] { return cudaSuccess; }));
}

CUresult cuModuleLoad(CUmodule *module, const char *) { return cuModuleLoadData(module, nullptr); }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) {
    *function = reinterpret_cast<CUfunction>(new char);
    return as_result(gpu_call([&] {
        name_kernel(*function, name);
        return cudaSuccess;
    }));
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction) {
    switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return give(value, attribute(cudaDevAttrMaxThreadsPerBlock));
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        return give(value, 32);
    default:
        return give(value, 0);
    }
}

// Triton asks this of each pointer, to refuse a tensor on the CPU.
CUresult cuPointerGetAttribute(void *answer, CUpointer_attribute, CUdeviceptr pointer) {
    std::lock_guard<std::mutex> locked(device_lock());
    if (allocation_at(reinterpret_cast<void *>(pointer)) == nullptr) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return give(static_cast<CUdeviceptr *>(answer), pointer);
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream stream, void **, void **) {
    return launch_function(function, stream);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **, void **) {
    return launch_function(function, config->hStream);
}
}
