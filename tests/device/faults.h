// Which kernels fault, what a fault leaves behind, and the log that tests read. README.md lists the variables.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

namespace simulated {

// Stands for a kernel that spins for ever, among the errors that can be planted.
constexpr cudaError_t NEVER_ENDS = cudaErrorNotReady;

struct Fault {
    cudaError_t error = cudaSuccess;
    // As the linker knows it, so mangled if it is C++.
    std::string kernel;
    // The access is just past the end of this allocation.
    const char *allocation = nullptr;
    size_t allocation_size = 0;

    bool happened() const { return error != cudaSuccess; }
};

// Empty if it is not set.
std::string variable(const char *name);

bool is_planted(const std::string &kernel, bool is_in_graph);
cudaError_t planted_error();

// These two do nothing unless the process runs under the stand-in sanitizer.
void attach_sanitizer();
void report_to_sanitizer(const Fault &fault);

// Prints a failed assert. If core dumps are on, it writes one and aborts.
void act_as_the_driver_would(const Fault &fault);
// Answers a write to CUDA_COREDUMP_PIPE with a dump in which this kernel is running.
void dump_on_request(const std::string &kernel);

void log_event(const std::string &event);
void log_launch(const std::string &kernel, bool is_in_graph);

} // namespace simulated
