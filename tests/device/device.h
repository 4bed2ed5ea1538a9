// The model under the simulated CUDA APIs: GPUs, streams, captures and memory. README.md lists its rules.
#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "faults.h"

namespace simulated {

constexpr int GPUS = 2;
constexpr size_t MEMORY_BYTES = size_t{40} << 30;
constexpr int CUDA_RELEASE = 13000;

// One piece of a stream's work. It returns false while it cannot finish, and is then tried again.
using Step = std::function<bool()>;

struct Graph {
    std::vector<Step> steps;
    unsigned long long id = 0;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    std::thread::id capturing_thread;
    bool is_open = true;
    bool is_spoiled = false;
};

struct Stream {
    int gpu = 0;
    std::deque<Step> steps;
    // The last capture that this stream began or joined.
    Graph *graph = nullptr;

    bool is_capturing() const { return graph != nullptr && graph->is_open; }
};

struct Gpu {
    bool has_context = false;
    Stream default_stream;
    // A kernel has faulted, and the GPU does no more work. The host may not know yet.
    Fault fault;
    int launches_since_fault = 0;
    // Once the host knows, every call returns this.
    cudaError_t lasting_error = cudaSuccess;
    // Set by values.cpp, for an operator whose arguments would make its kernel fail.
    cudaError_t next_kernels_error = cudaSuccess;
};

struct Allocation {
    char *start = nullptr;
    size_t size = 0;
    // -1 for pinned host memory.
    int gpu = -1;
};

// Everything below needs this lock, except where it says otherwise. The waits let go of it while they sleep.
std::mutex &device_lock();

// These need no lock.
int gpu_count();
int attribute(int which);
bool was_forked();
int &current_gpu_number();
cudaError_t &last_error();
cudaStreamCaptureMode &threads_capture_mode();

Gpu &gpu(int number);
// The calling thread's GPU, which has a context from then on.
Gpu &current_gpu();
Stream &stream_of(void *handle);

void name_kernel(const void *function, const std::string &name);
std::string kernel_name(const void *function);

// Gives a stream work, which it starts at once unless it is being captured.
void add_step(Stream &stream, Step step);
cudaError_t queue_kernel(Stream &stream, const std::string &name);
// The same, followed by a wait if CUDA_LAUNCH_BLOCKING is set.
cudaError_t launch(Stream &stream, const std::string &name);
cudaError_t finish_launch(Stream &stream);
cudaError_t replay(const Graph &graph, Stream &stream);

// Lets the streams go on, and gives the GPU's error, or cudaErrorNotReady, or success.
cudaError_t query(int gpu, const std::function<bool()> &is_done);
cudaError_t wait(int gpu, const std::function<bool()> &is_done);
cudaError_t wait_for_stream(Stream &stream);
cudaError_t wait_for_gpu();

void begin_capture(Stream &stream, cudaStreamCaptureMode mode);
void end_capture(Graph &graph);
// Called before anything that CUDA forbids during a capture. If one is open, it is spoiled, and this is an error.
cudaError_t check_no_capture();

cudaError_t allocate(void **pointer, size_t size, int gpu);
cudaError_t release(void *pointer);
// Null for ordinary host memory.
const Allocation *allocation_at(const void *pointer);

// Runs the body of an API function that needs no context.
template <class Body> cudaError_t host_call(Body body) {
    // Another thread may have held the lock at the fork, so a child must not take it.
    cudaError_t error = cudaErrorInitializationError;
    if (!was_forked()) {
        std::lock_guard<std::mutex> locked(device_lock());
        error = body();
    }
    if (error != cudaSuccess && error != cudaErrorNotReady) {
        last_error() = error;
    }
    return error;
}

// Runs the body of an API function that needs a working context.
template <class Body> cudaError_t gpu_call(Body body) {
    return host_call([&]() -> cudaError_t {
        cudaError_t error = current_gpu().lasting_error;
        return error != cudaSuccess ? error : body();
    });
}

} // namespace simulated
