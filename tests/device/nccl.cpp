// NCCL. Ranks meet through files in SIMULATED_FOLDER, and a collective holds up its stream until all have come.

#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "device.h"

using namespace simulated;

struct ncclComm {
    std::string id;
    int ranks = 0;
    int rank = 0;
    long collectives = 0;
    std::atomic<bool> is_aborted = false;
};

namespace {

// Every rank's input to one collective, in the order of the ranks.
using Inputs = std::vector<std::string>;

// Within a group, a blocking launch waits only at the group's end, when one thread's ranks have all been given theirs.
thread_local int open_groups = 0;
thread_local std::vector<Stream *> launched_in_group;

std::string file_of(const ncclComm &comm, const std::string &meeting, int rank) {
    return variable("SIMULATED_FOLDER") + "/" + comm.id + "-" + meeting + "-" + std::to_string(rank);
}

void arrive(const ncclComm &comm, const std::string &meeting, const void *input, size_t bytes) {
    std::string file = file_of(comm, meeting, comm.rank);
    std::ofstream(file + ".part").write(static_cast<const char *>(input), bytes);
    std::filesystem::rename(file + ".part", file);
}

bool have_all_arrived(const ncclComm &comm, const std::string &meeting) {
    for (int rank = 0; rank < comm.ranks; rank++) {
        if (!std::filesystem::exists(file_of(comm, meeting, rank))) {
            return false;
        }
    }
    return true;
}

Inputs read_inputs(const ncclComm &comm, const std::string &meeting) {
    Inputs inputs;
    for (int rank = 0; rank < comm.ranks; rank++) {
        std::ifstream file(file_of(comm, meeting, rank));
        inputs.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    }
    return inputs;
}

ncclResult_t as_result(cudaError_t error) { return error == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError; }

ncclResult_t collective(const std::string &name, ncclComm *comm, cudaStream_t handle, const void *input, size_t bytes,
                        std::function<void(const Inputs &)> finish) {
    return as_result(host_call([&] {
        Stream &stream = stream_of(handle);
        cudaError_t error = queue_kernel(stream, "ncclDevKernel_" + name);
        if (error != cudaSuccess || stream.is_capturing()) {
            return error;
        }
        // Ranks that disagree on the collective or its size never meet.
        std::string meeting = std::to_string(comm->collectives++) + "-" + name + "-" + std::to_string(bytes);
        add_step(stream, [=] {
            arrive(*comm, meeting, input, bytes);
            return true;
        });
        add_step(stream, [=] {
            bool is_met = have_all_arrived(*comm, meeting);
            if (is_met) {
                finish(read_inputs(*comm, meeting));
            }
            return is_met || comm->is_aborted;
        });
        if (open_groups > 0) {
            launched_in_group.push_back(&stream);
            return cudaSuccess;
        }
        return finish_launch(stream);
    }));
}

size_t bytes_of(size_t count, ncclDataType_t type) {
    switch (type) {
    case ncclFloat16:
    case ncclBfloat16:
        return 2 * count;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32:
        return 4 * count;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
        return 8 * count;
    default:
        return count;
    }
}

template <class Number> void reduce_as(const Inputs &inputs, size_t first, size_t count, ncclRedOp_t op, void *output) {
    for (size_t at = 0; at < count; at++) {
        std::vector<Number> values;
        for (const std::string &input : inputs) {
            values.push_back(reinterpret_cast<const Number *>(input.data())[first + at]);
        }
        Number result = values[0];
        for (size_t rank = 1; rank < values.size(); rank++) {
            if (op == ncclMax) {
                result = std::max(result, values[rank]);
            } else if (op == ncclMin) {
                result = std::min(result, values[rank]);
            } else if (op == ncclProd) {
                result *= values[rank];
            } else {
                result += values[rank];
            }
        }
        static_cast<Number *>(output)[at] = op == ncclAvg ? result / static_cast<Number>(values.size()) : result;
    }
}

// Reduces `count` elements, starting at `first`. The types that C++ lacks get rank 0's values.
void reduce(const Inputs &inputs, size_t first, size_t count, ncclDataType_t type, ncclRedOp_t op, void *output) {
    switch (type) {
    case ncclUint8:
        return reduce_as<uint8_t>(inputs, first, count, op, output);
    case ncclInt32:
        return reduce_as<int32_t>(inputs, first, count, op, output);
    case ncclInt64:
        return reduce_as<int64_t>(inputs, first, count, op, output);
    case ncclFloat32:
        return reduce_as<float>(inputs, first, count, op, output);
    case ncclFloat64:
        return reduce_as<double>(inputs, first, count, op, output);
    default:
        memcpy(output, inputs[0].data() + bytes_of(first, type), bytes_of(count, type));
    }
}

} // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    long long now = std::chrono::system_clock::now().time_since_epoch().count();
    *id = {};
    snprintf(id->internal, sizeof id->internal, "nccl-%d-%lld", getpid(), now);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    *comm = new ncclComm{id.internal, ranks, rank};
    arrive(**comm, "start", nullptr, 0);
    while (!have_all_arrived(**comm, "start")) {
        usleep(10000);
    }
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t *) {
    return ncclCommInitRank(comm, ranks, id, rank);
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int ranks, const int *) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    for (int rank = 0; rank < ranks; rank++) {
        comms[rank] = new ncclComm{id.internal, ranks, rank};
    }
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (comm != nullptr) {
        comm->is_aborted = true;
    }
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *error) { return *error = ncclSuccess; }

const char *ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclCommCount(const ncclComm_t comm, int *ranks) {
    *ranks = comm->ranks;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) {
    *rank = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
    open_groups++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    cudaError_t error = cudaSuccess;
    if (--open_groups == 0) {
        for (Stream *stream : std::exchange(launched_in_group, {})) {
            error = host_call([&] { return finish_launch(*stream); });
        }
    }
    return as_result(error);
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
    return collective("AllReduce", comm, stream, input, bytes_of(count, type),
                      [=](const Inputs &inputs) { reduce(inputs, 0, count, type, op, output); });
}

ncclResult_t ncclReduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
    return collective("Reduce", comm, stream, input, bytes_of(count, type), [=](const Inputs &inputs) {
        if (comm->rank == root) {
            reduce(inputs, 0, count, type, op, output);
        }
    });
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
    return collective("ReduceScatter", comm, stream, input, bytes_of(count * comm->ranks, type),
                      [=](const Inputs &inputs) { reduce(inputs, count * comm->rank, count, type, op, output); });
}

ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    // Only the root need give an input.
    return collective("Broadcast", comm, stream, comm->rank == root ? input : output, bytes_of(count, type),
                      [=](const Inputs &inputs) { memcpy(output, inputs[root].data(), inputs[root].size()); });
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
    return collective("AllGather", comm, stream, input, bytes_of(count, type), [=](const Inputs &inputs) {
        void *next = output;
        for (const std::string &part : inputs) {
            next = mempcpy(next, part.data(), part.size());
        }
    });
}
}
