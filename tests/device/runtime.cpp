// CUDA's runtime API, as far as PyTorch needs answers from it.

#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <memory>

#include "device.h"

using namespace simulated;

namespace {

struct Event {
    int gpu = 0;
    // Shared with the step that sets it. An event that was never recorded counts as reached.
    std::shared_ptr<bool> is_reached = std::make_shared<bool>(true);
    Graph *graph = nullptr;
};

Event &event_of(cudaEvent_t handle) { return *reinterpret_cast<Event *>(handle); }

// What stood between <<< and >>>.
struct Configuration {
    dim3 grid, block;
    size_t shared_bytes;
    void *stream;
};
thread_local Configuration configuration;

template <class Value, class Given> cudaError_t give(Value *to, Given value) {
    *to = value;
    return cudaSuccess;
}

cudaError_t launch_function(const void *function, cudaStream_t stream) {
    return gpu_call([&] { return launch(stream_of(stream), kernel_name(function)); });
}

cudaError_t allocate_outside_captures(void **pointer, size_t size, int gpu) {
    return gpu_call([&] {
        cudaError_t error = check_no_capture();
        return error != cudaSuccess ? error : allocate(pointer, size, gpu);
    });
}

cudaError_t copy(void *to, const void *from, size_t size, Stream &stream) {
    // The caller may reuse ordinary host memory as soon as the call returns.
    bool touches_pageable = allocation_at(to) == nullptr || allocation_at(from) == nullptr;
    add_step(stream, [=] {
        memmove(to, from, size);
        return true;
    });
    return touches_pageable && size > 0 ? wait_for_stream(stream) : cudaSuccess;
}

} // namespace

extern "C" {

// Kernels. nvcc's generated code registers each one when its library loads.

void **__cudaRegisterFatBinary(void *) {
    static void *handle;
    return &handle;
}

void __cudaRegisterFunction(void **, const char *function, char *, const char *name) {
    std::lock_guard<std::mutex> locked(device_lock());
    name_kernel(function, name);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream) {
    configuration = {grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void **stream) {
    *grid = configuration.grid;
    *block = configuration.block;
    *shared_bytes = configuration.shared_bytes;
    return give(stream, configuration.stream);
}

cudaError_t __cudaGetKernel(const void **kernel, const void *function) { return give(kernel, function); }

cudaError_t __cudaLaunchKernel(const void *kernel, dim3, dim3, void **, size_t, cudaStream_t stream) {
    return launch_function(kernel, stream);
}

cudaError_t cudaLaunchKernel(const void *function, dim3, dim3, void **, size_t, cudaStream_t stream) {
    return launch_function(function, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **) {
    return launch_function(function, config->stream);
}

// For a test's job, through ctypes: a kernel that no dispatcher sees.
cudaError_t simulated_launch(const char *name) {
    return gpu_call([&] { return launch(stream_of(nullptr), name); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    attributes->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
    attributes->numRegs = 32;
    attributes->ptxVersion = attributes->binaryVersion = 80;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *, int, size_t) {
    return give(blocks, 2);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *, int, size_t, unsigned) {
    return give(blocks, 2);
}

// Errors.

cudaError_t cudaPeekAtLastError() {
    cudaError_t lasting = gpu(current_gpu_number()).lasting_error;
    return lasting != cudaSuccess ? lasting : last_error();
}

cudaError_t cudaGetLastError() {
    cudaError_t error = cudaPeekAtLastError();
    last_error() = cudaSuccess;
    return error;
}

// Devices.

cudaError_t cudaDriverGetVersion(int *version) { return give(version, CUDA_RELEASE); }

cudaError_t cudaRuntimeGetVersion(int *version) { return give(version, CUDA_RELEASE); }

cudaError_t cudaGetDeviceCount(int *count) {
    return host_call([&] {
        *count = gpu_count();
        return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
    });
}

cudaError_t cudaGetDevice(int *number) {
    return host_call([&] { return give(number, current_gpu_number()); });
}

cudaError_t cudaSetDevice(int number) {
    return host_call([&] {
        if (number < 0 || number >= gpu_count()) {
            return cudaErrorInvalidDevice;
        }
        current_gpu_number() = number;
        current_gpu();
        return cudaSuccess;
    });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr which, int) { return give(value, attribute(which)); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int number) {
    *properties = {};
    strcpy(properties->name, "Simulated GPU");
    properties->uuid.bytes[0] = static_cast<char>(number + 1);
    properties->pciBusID = number;
    properties->totalGlobalMem = MEMORY_BYTES;
    properties->major = attribute(cudaDevAttrComputeCapabilityMajor);
    properties->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
    properties->warpSize = attribute(cudaDevAttrWarpSize);
    properties->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
    properties->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
    properties->maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
    properties->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
    properties->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    properties->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
    properties->regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
    properties->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
    properties->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
    properties->memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
    properties->unifiedAddressing = attribute(cudaDevAttrUnifiedAddressing);
    for (int axis = 0; axis < 3; axis++) {
        properties->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
        properties->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    return give(greatest, -5);
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int, int) { return give(can, 0); }

cudaError_t cudaDeviceSynchronize() {
    return gpu_call([] {
        cudaError_t error = check_no_capture();
        return error != cudaSuccess ? error : wait_for_gpu();
    });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult *result) {
    // PyTorch asks for many that it never calls, and gives up if one is missing.
    cudaError_t (*unsupported)() = [] { return cudaErrorNotSupported; };
    void *found = dlsym(RTLD_DEFAULT, name);
    *function = found != nullptr ? found : reinterpret_cast<void *>(unsupported);
    return result != nullptr ? give(result, cudaDriverEntryPointSuccess) : cudaSuccess;
}

// Memory.

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    return gpu_call([&] { return give(available, *total = MEMORY_BYTES); });
}

cudaError_t cudaMalloc(void **pointer, size_t size) {
    return allocate_outside_captures(pointer, size, current_gpu_number());
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned) {
    return allocate_outside_captures(pointer, size, -1);
}

cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned) { return give(on_device, on_host); }

cudaError_t cudaFree(void *pointer) {
    return gpu_call([&] {
        if (pointer == nullptr) {
            return cudaSuccess;
        }
        if (cudaError_t error = check_no_capture()) {
            return error;
        }
        cudaError_t error = wait_for_gpu();
        return error != cudaSuccess ? error : release(pointer);
    });
}

cudaError_t cudaFreeHost(void *pointer) { return cudaFree(pointer); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
    return host_call([&] {
        *attributes = {};
        attributes->devicePointer = attributes->hostPointer = const_cast<void *>(pointer);
        if (const Allocation *allocation = allocation_at(pointer)) {
            attributes->type = allocation->gpu < 0 ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
            attributes->device = std::max(allocation->gpu, 0);
        }
        return cudaSuccess;
    });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind, cudaStream_t stream) {
    return gpu_call([&] { return copy(to, from, size, stream_of(stream)); });
}

cudaError_t cudaMemcpyPeerAsync(void *to, int, const void *from, int, size_t size, cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind kind) {
    cudaError_t error = cudaMemcpyAsync(to, from, size, kind, nullptr);
    return error != cudaSuccess ? error : cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t size, cudaStream_t stream) {
    return gpu_call([&] {
        add_step(stream_of(stream), [=] {
            memset(to, byte, size);
            return true;
        });
        return cudaSuccess;
    });
}

cudaError_t cudaMemset(void *to, int byte, size_t size) { return cudaMemsetAsync(to, byte, size, nullptr); }

// Sharing between processes. The handle names a file, so the other process gets a copy and sees no later write.

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer) {
    return gpu_call([&] {
        const Allocation *allocation = allocation_at(pointer);
        if (allocation == nullptr) {
            return cudaErrorInvalidValue;
        }
        static int handles = 0;
        *handle = {};
        snprintf(handle->reserved, sizeof handle->reserved, "shared-%d-%d", getpid(), handles++);
        std::ofstream(variable("SIMULATED_FOLDER") + "/" + handle->reserved).write(allocation->start, allocation->size);
        return cudaSuccess;
    });
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned) {
    return gpu_call([&] {
        std::ifstream file(variable("SIMULATED_FOLDER") + "/" + handle.reserved, std::ios::ate);
        if (!file) {
            return cudaErrorInvalidValue;
        }
        size_t size = file.tellg();
        cudaError_t error = allocate(pointer, size, current_gpu_number());
        if (error == cudaSuccess) {
            file.seekg(0).read(static_cast<char *>(*pointer), size);
        }
        return error;
    });
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t) { return cudaEventCreate(event); }

// Streams and events. None is ever destroyed.

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return gpu_call([&] {
        Stream *made = new Stream;
        made->gpu = current_gpu_number();
        return give(stream, reinterpret_cast<cudaStream_t>(made));
    });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) { return cudaStreamCreate(stream); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned, int) { return cudaStreamCreate(stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return gpu_call([&] { return wait_for_stream(stream_of(stream)); });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    return gpu_call([&] {
        Stream &stream = stream_of(handle);
        return query(stream.gpu, [&] { return stream.steps.empty(); });
    });
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    return gpu_call([&] {
        Event *made = new Event;
        made->gpu = current_gpu_number();
        return give(event, reinterpret_cast<cudaEvent_t>(made));
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) { return cudaEventCreate(event); }

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t stream_handle) {
    return gpu_call([&] {
        Event &event = event_of(event_handle);
        Stream &stream = stream_of(stream_handle);
        event.graph = stream.is_capturing() ? stream.graph : nullptr;
        // A graph is one list of steps in the order of their capture, so it needs no events of its own.
        event.is_reached = std::make_shared<bool>(stream.is_capturing());
        if (!stream.is_capturing()) {
            add_step(stream, [is_reached = event.is_reached] { return *is_reached = true; });
        }
        return cudaSuccess;
    });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
    return cudaEventRecord(event, stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t event_handle, unsigned) {
    return gpu_call([&] {
        Event &event = event_of(event_handle);
        Stream &stream = stream_of(stream_handle);
        if (event.graph != nullptr && event.graph->is_open) {
            stream.graph = event.graph;
        }
        add_step(stream, [is_reached = event.is_reached] { return *is_reached; });
        return cudaSuccess;
    });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
    return host_call([&] {
        Event &event = event_of(handle);
        cudaError_t error = check_no_capture();
        return error != cudaSuccess ? error : query(event.gpu, [&] { return *event.is_reached; });
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
    return host_call([&] {
        Event event = event_of(handle);
        cudaError_t error = check_no_capture();
        return error != cudaSuccess ? error : wait(event.gpu, [&] { return *event.is_reached; });
    });
}

// So long that an autotuner stops after a few tries.
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t, cudaEvent_t) { return give(milliseconds, 50.0f); }

// Graphs.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    std::swap(*mode, threads_capture_mode());
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    return gpu_call([&] {
        begin_capture(stream_of(stream), mode);
        return cudaSuccess;
    });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph) {
    return host_call([&] {
        Stream &stream = stream_of(handle);
        *graph = nullptr;
        if (!stream.is_capturing()) {
            return cudaErrorIllegalState;
        }
        end_capture(*stream.graph);
        if (stream.graph->is_spoiled) {
            return cudaErrorStreamCaptureInvalidated;
        }
        *graph = reinterpret_cast<cudaGraph_t>(stream.graph);
        return gpu(stream.gpu).lasting_error;
    });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus *status) {
    return gpu_call([&] {
        Stream &stream = stream_of(handle);
        if (!stream.is_capturing()) {
            return give(status, cudaStreamCaptureStatusNone);
        }
        return give(status, stream.graph->is_spoiled ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive);
    });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **, const cudaGraphEdgeData **,
                                     size_t *dependencies) {
    cudaError_t error = cudaStreamIsCapturing(handle, status);
    if (error != cudaSuccess || *status == cudaStreamCaptureStatusNone) {
        return error;
    }
    return gpu_call([&] {
        Graph *open = stream_of(handle).graph;
        if (id != nullptr) {
            *id = open->id;
        }
        if (graph != nullptr) {
            *graph = reinterpret_cast<cudaGraph_t>(open);
        }
        return dependencies != nullptr ? give(dependencies, 0) : cudaSuccess;
    });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *, size_t *count) {
    return give(count, reinterpret_cast<Graph *>(graph)->steps.size());
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long) {
    return gpu_call([&] { return give(executable, reinterpret_cast<cudaGraphExec_t>(graph)); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    return gpu_call([&] { return replay(*reinterpret_cast<Graph *>(graph), stream_of(stream)); });
}
}
