#include "faults.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <sstream>
#include <thread>
#include <vector>

namespace simulated {
namespace {

std::string demangled(const std::string &kernel) {
    if (!kernel.starts_with("_Z")) {
        return kernel;
    }
    char *text = abi::__cxa_demangle(kernel.c_str(), nullptr, nullptr, nullptr);
    std::string name = text != nullptr ? text : kernel;
    free(text);
    return name;
}

void run(std::vector<std::string> words) {
    std::vector<char *> arguments;
    for (std::string &word : words) {
        arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);
    pid_t child;
    if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
        while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
        }
    }
}

// The path in one of the driver's variables, in which %p is the pid and %% a per cent sign.
std::string path_in(const char *name) {
    std::string pattern = variable(name);
    std::string path;
    for (size_t at = 0; at < pattern.size(); at++) {
        if (pattern[at] != '%') {
            path += pattern[at];
        } else if (pattern[++at] == 'p') {
            path += std::to_string(getpid());
        } else {
            path += pattern[at];
        }
    }
    return path;
}

void write_dump(const char *shape, const std::string &kernel) {
    // -I keeps cutriage's hook out of this Python, and -S the device.
    run({"python3", "-IS", variable("SIMULATED_SUPPORT") + "/make_core.py", shape, path_in("CUDA_COREDUMP_FILE"),
         "--kernel", kernel});
}

} // namespace

std::string variable(const char *name) {
    const char *value = getenv(name);
    return value != nullptr ? value : "";
}

bool is_planted(const std::string &kernel, bool is_in_graph) {
    std::string part = variable("SIMULATED_FAULT");
    std::string rank = variable("SIMULATED_RANK");
    if (part.empty() || (!rank.empty() && rank != variable("RANK"))) {
        return false;
    }
    if (!is_in_graph && variable("SIMULATED_ONLY_IN_GRAPHS") == "1") {
        return false;
    }
    if (demangled(kernel).find(part) == std::string::npos) {
        return false;
    }
    static int matches = 0;
    return ++matches > atoi(variable("SIMULATED_SKIP").c_str());
}

cudaError_t planted_error() {
    std::string error = variable("SIMULATED_ERROR");
    if (error == "never-ends") {
        return NEVER_ENDS;
    }
    return error.empty() ? cudaErrorIllegalAddress : static_cast<cudaError_t>(std::stoi(error));
}

void attach_sanitizer() {
    if (!variable("STAND_IN_RECORDS").empty()) {
        run({variable("SIMULATED_SUPPORT") + "/gpu", "ok"});
    }
}

void report_to_sanitizer(const Fault &fault) {
    const void *start = fault.allocation;
    const void *address = fault.allocation + fault.allocation_size;
    std::ostringstream event, access;
    event << "fault " << address << " " << demangled(fault.kernel);
    log_event(event.str());
    if (fault.error != cudaErrorIllegalAddress || variable("STAND_IN_RECORDS").empty()) {
        return;
    }
    access << "STAND_IN_ACCESS=" << address << " " << start << " " << fault.allocation_size;
    // The record has no host backtrace, since a sanitizer cannot be counted on to know Python's frames.
    run({"env", access.str(), "STAND_IN_SIGNATURE=" + demangled(fault.kernel), variable("SIMULATED_SUPPORT") + "/gpu",
         "fault", fault.kernel, "-"});
}

void act_as_the_driver_would(const Fault &fault) {
    if (fault.error == cudaErrorAssert) {
        fprintf(stderr,
                "/pytorch/aten/src/ATen/native/cuda/Simulated.cu:1: %s: block: [0,0,0], thread: [0,0,0] "
                "Assertion `the value is in range` failed.\n",
                demangled(fault.kernel).c_str());
    }
    if (variable("CUDA_ENABLE_COREDUMP_ON_EXCEPTION") != "1" || variable("SIMULATED_DUMP") == "unsupported") {
        return;
    }
    // The synthetic dump can show only an illegal address.
    if (fault.error == cudaErrorIllegalAddress && variable("SIMULATED_DUMP") != "lost") {
        write_dump("fault", fault.kernel);
    }
    if (variable("CUDA_COREDUMP_GENERATION_FLAGS").find("skip_abort") == std::string::npos) {
        abort();
    }
}

void dump_on_request(const std::string &kernel) {
    std::string pipe = path_in("CUDA_COREDUMP_PIPE");
    if (variable("CUDA_ENABLE_USER_TRIGGERED_COREDUMP") != "1" || mkfifo(pipe.c_str(), 0600) != 0) {
        return;
    }
    std::thread([pipe, kernel] {
        char request;
        if (read(open(pipe.c_str(), O_RDWR | O_CLOEXEC), &request, 1) == 1) {
            write_dump("running", kernel);
            abort();
        }
    }).detach();
}

void log_event(const std::string &event) {
    std::string path = variable("SIMULATED_LOG");
    FILE *log = path.empty() ? nullptr : fopen(path.c_str(), "a");
    if (log != nullptr) {
        std::string rank = variable("RANK");
        fprintf(log, "rank %s: %s\n", rank.empty() ? "-" : rank.c_str(), event.c_str());
        fclose(log);
    }
}

void log_launch(const std::string &kernel, bool is_in_graph) {
    if (!variable("SIMULATED_LOG").empty()) {
        log_event((is_in_graph ? "captured " : "launch ") + demangled(kernel));
    }
}

} // namespace simulated

// The body of each function that the build script makes up.
extern "C" int simulated_stub(const char *function) {
    simulated::log_event(std::string("stub ") + function);
    return 0;
}
