#include "device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <sstream>

namespace simulated {
namespace {

// With no wait, the host learns of a fault this many launches later.
constexpr int LAUNCHES_BEFORE_AN_ERROR_SHOWS = 8;

struct Machine {
    std::mutex lock;
    Gpu gpus[GPUS];
    std::set<Stream *> busy_streams;
    std::set<Graph *> open_captures;
    std::map<const void *, std::string> kernel_names;
    std::map<const char *, Allocation> allocations;
    Allocation newest_allocation;
    unsigned long long captures = 0;

    Machine() {
        for (int number = 0; number < GPUS; number++) {
            gpus[number].default_stream.gpu = number;
        }
    }
};

// Never destroyed, since PyTorch's threads still call in after main has returned.
Machine &machine() {
    static Machine *only = new Machine;
    return *only;
}

// The stream whose step is running. A graph's steps run on whichever stream replays it.
Stream *running_stream = nullptr;

// Runs what can run now, and says whether anything did.
bool run_steps(Stream &stream) {
    bool has_moved = false;
    running_stream = &stream;
    while (!stream.steps.empty() && !gpu(stream.gpu).fault.happened() && stream.steps.front()()) {
        stream.steps.pop_front();
        has_moved = true;
    }
    return has_moved;
}

void advance() {
    auto &busy = machine().busy_streams;
    // One stream's step may be what another waits for.
    bool has_moved = true;
    while (has_moved) {
        has_moved = false;
        for (Stream *stream : busy) {
            has_moved |= run_steps(*stream);
        }
    }
    std::erase_if(busy, [](Stream *stream) { return stream->steps.empty(); });
}

bool run_kernel(const std::string &name, bool is_in_graph) {
    Gpu &device = gpu(running_stream->gpu);
    cudaError_t error = device.next_kernels_error;
    if (error == cudaSuccess && is_planted(name, is_in_graph)) {
        error = planted_error();
    }
    if (error == NEVER_ENDS) {
        dump_on_request(name);
        running_stream->steps.insert(running_stream->steps.begin() + 1, [] { return false; });
    } else if (error != cudaSuccess) {
        const Allocation &overrun = machine().newest_allocation;
        device.fault = Fault{error, name, overrun.start, overrun.size};
        report_to_sanitizer(device.fault);
    }
    return true;
}

// The host learns of the GPU's fault, if it has one.
cudaError_t notice_fault(Gpu &device) {
    if (device.fault.happened() && device.lasting_error == cudaSuccess) {
        device.lasting_error = device.fault.error;
        act_as_the_driver_would(device.fault);
    }
    return device.lasting_error;
}

cudaError_t count_launch(Gpu &device) {
    if (device.fault.happened() && ++device.launches_since_fault >= LAUNCHES_BEFORE_AN_ERROR_SHOWS) {
        return notice_fault(device);
    }
    return device.lasting_error;
}

} // namespace

std::mutex &device_lock() { return machine().lock; }

int gpu_count() {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible == nullptr) {
        return GPUS;
    }
    int count = 0;
    std::istringstream list(visible);
    for (std::string entry; std::getline(list, entry, ',') && !entry.empty() && entry[0] != '-';) {
        count++;
    }
    return std::min(count, GPUS);
}

// Those of an A100. The runtime and the driver number them alike.
int attribute(int which) {
    static const std::map<int, int> *values = new std::map<int, int>{
        {cudaDevAttrMaxThreadsPerBlock, 1024},
        {cudaDevAttrMaxBlockDimX, 1024},
        {cudaDevAttrMaxBlockDimY, 1024},
        {cudaDevAttrMaxBlockDimZ, 64},
        {cudaDevAttrMaxGridDimX, 2147483647},
        {cudaDevAttrMaxGridDimY, 65535},
        {cudaDevAttrMaxGridDimZ, 65535},
        {cudaDevAttrMaxSharedMemoryPerBlock, 49152},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, 166912},
        {cudaDevAttrMaxSharedMemoryPerMultiprocessor, 167936},
        {cudaDevAttrMaxRegistersPerBlock, 65536},
        {cudaDevAttrMaxRegistersPerMultiprocessor, 65536},
        {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
        {cudaDevAttrMaxBlocksPerMultiprocessor, 32},
        {cudaDevAttrMultiProcessorCount, 108},
        {cudaDevAttrWarpSize, 32},
        {cudaDevAttrClockRate, 1410000},
        {cudaDevAttrMemoryClockRate, 1215000},
        {cudaDevAttrGlobalMemoryBusWidth, 5120},
        // Far less than an A100's, since Inductor clears a buffer of this size to time each kernel.
        {cudaDevAttrL2CacheSize, 1 << 16},
        {cudaDevAttrUnifiedAddressing, 1},
        {cudaDevAttrComputeCapabilityMajor, 8},
    };
    auto found = values->find(which);
    return found == values->end() ? 0 : found->second;
}

bool was_forked() {
    static const pid_t first_user = getpid();
    return getpid() != first_user;
}

int &current_gpu_number() {
    thread_local int number = 0;
    return number;
}

cudaError_t &last_error() {
    thread_local cudaError_t error = cudaSuccess;
    return error;
}

cudaStreamCaptureMode &threads_capture_mode() {
    thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    return mode;
}

Gpu &gpu(int number) { return machine().gpus[number]; }

Gpu &current_gpu() {
    Gpu &device = gpu(current_gpu_number());
    if (!device.has_context) {
        device.has_context = true;
        log_event("context " + std::to_string(current_gpu_number()));
        attach_sanitizer();
    }
    return device;
}

Stream &stream_of(void *handle) {
    bool is_default = handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
    return is_default ? current_gpu().default_stream : *static_cast<Stream *>(handle);
}

void name_kernel(const void *function, const std::string &name) { machine().kernel_names[function] = name; }

std::string kernel_name(const void *function) { return machine().kernel_names[function]; }

void add_step(Stream &stream, Step step) {
    if (stream.is_capturing()) {
        stream.graph->steps.push_back(std::move(step));
        return;
    }
    stream.steps.push_back(std::move(step));
    machine().busy_streams.insert(&stream);
    advance();
}

cudaError_t queue_kernel(Stream &stream, const std::string &name) {
    if (cudaError_t error = count_launch(gpu(stream.gpu))) {
        return error;
    }
    bool is_in_graph = stream.is_capturing();
    if (is_in_graph && stream.graph->is_spoiled) {
        return cudaErrorStreamCaptureInvalidated;
    }
    log_launch(name, is_in_graph);
    add_step(stream, [name, is_in_graph] { return run_kernel(name, is_in_graph); });
    return cudaSuccess;
}

cudaError_t finish_launch(Stream &stream) {
    static const bool blocks = variable("CUDA_LAUNCH_BLOCKING") == "1";
    if (!blocks || stream.is_capturing()) {
        return cudaSuccess;
    }
    return wait(stream.gpu, [&] { return stream.steps.empty(); });
}

cudaError_t launch(Stream &stream, const std::string &name) {
    cudaError_t error = queue_kernel(stream, name);
    return error != cudaSuccess ? error : finish_launch(stream);
}

cudaError_t replay(const Graph &graph, Stream &stream) {
    if (cudaError_t error = count_launch(gpu(stream.gpu))) {
        return error;
    }
    log_event("replay");
    for (const Step &step : graph.steps) {
        add_step(stream, step);
    }
    return finish_launch(stream);
}

cudaError_t query(int number, const std::function<bool()> &is_done) {
    advance();
    if (cudaError_t error = notice_fault(gpu(number))) {
        return error;
    }
    return is_done() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t wait(int number, const std::function<bool()> &is_done) {
    cudaError_t error;
    while ((error = query(number, is_done)) == cudaErrorNotReady) {
        device_lock().unlock();
        usleep(2000);
        device_lock().lock();
    }
    return error;
}

cudaError_t wait_for_stream(Stream &stream) {
    if (stream.is_capturing()) {
        stream.graph->is_spoiled = true;
        return cudaErrorStreamCaptureUnsupported;
    }
    if (cudaError_t error = check_no_capture()) {
        return error;
    }
    return wait(stream.gpu, [&] { return stream.steps.empty(); });
}

cudaError_t wait_for_gpu() {
    int number = current_gpu_number();
    auto &busy = machine().busy_streams;
    return wait(number, [&] {
        return std::none_of(busy.begin(), busy.end(), [&](Stream *stream) { return stream->gpu == number; });
    });
}

void begin_capture(Stream &stream, cudaStreamCaptureMode mode) {
    stream.graph = new Graph;
    stream.graph->id = ++machine().captures;
    stream.graph->mode = mode;
    stream.graph->capturing_thread = std::this_thread::get_id();
    machine().open_captures.insert(stream.graph);
    log_event("capture");
}

void end_capture(Graph &graph) {
    graph.is_open = false;
    machine().open_captures.erase(&graph);
}

// The rules are those that CUDA's manual gives for cudaThreadExchangeStreamCaptureMode.
cudaError_t check_no_capture() {
    cudaStreamCaptureMode mode = threads_capture_mode();
    if (mode == cudaStreamCaptureModeRelaxed) {
        return cudaSuccess;
    }
    for (Graph *graph : machine().open_captures) {
        bool is_own = graph->capturing_thread == std::this_thread::get_id();
        bool is_global = graph->mode == cudaStreamCaptureModeGlobal && mode == cudaStreamCaptureModeGlobal;
        if (is_global || (is_own && graph->mode != cudaStreamCaptureModeRelaxed)) {
            graph->is_spoiled = true;
            return cudaErrorStreamCaptureUnsupported;
        }
    }
    return cudaSuccess;
}

cudaError_t allocate(void **pointer, size_t size, int gpu) {
    if (size == 0) {
        *pointer = nullptr;
        return cudaSuccess;
    }
    if (size > MEMORY_BYTES) {
        return cudaErrorMemoryAllocation;
    }
    void *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        return cudaErrorMemoryAllocation;
    }
    Allocation allocation{static_cast<char *>(start), size, gpu};
    machine().allocations[allocation.start] = allocation;
    if (gpu >= 0) {
        machine().newest_allocation = allocation;
        log_event("allocate " + std::to_string(size));
    }
    *pointer = start;
    return cudaSuccess;
}

cudaError_t release(void *pointer) {
    auto found = machine().allocations.find(static_cast<char *>(pointer));
    if (found == machine().allocations.end()) {
        return cudaErrorInvalidValue;
    }
    munmap(pointer, found->second.size);
    machine().allocations.erase(found);
    return cudaSuccess;
}

const Allocation *allocation_at(const void *pointer) {
    const char *address = static_cast<const char *>(pointer);
    auto after = machine().allocations.upper_bound(address);
    if (after == machine().allocations.begin()) {
        return nullptr;
    }
    const Allocation &before = std::prev(after)->second;
    return address < before.start + before.size ? &before : nullptr;
}

} // namespace simulated
