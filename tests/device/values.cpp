// Gives CUDA tensors their values, since the simulated kernels compute nothing.
//
// Each operator that has a kernel for both devices gets two more steps on its stream. The first runs the CPU's kernel
// over the same memory. PyTorch's real CUDA host code then allocates and launches, and the second step copies the CPU's
// results into its outputs. This happens at the BackendSelect key, below every dispatch mode, so the probe sees none of it.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/nonzero.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "device.h"

namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::DispatchKeySet;
using c10::IValue;
using torch::jit::Stack;

// Words in the CPU's errors for the values that a CUDA kernel asserts on.
const char *const ASSERTED[] = {"out of bounds", "out of range", "between 0 and 1", "`inf`, `nan`"};

// A step may run on any thread, and must not be seen by that thread's autograd, autocast or Python modes.
struct Unobserved : c10::impl::ExcludeDispatchKeyGuard {
    Unobserved()
        : ExcludeDispatchKeyGuard(c10::python_ks | c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                  c10::autocast_dispatch_keyset) {}
};

void find_tensors(const IValue &value, std::vector<Tensor> &found) {
    if (value.isTensor()) {
        found.push_back(value.toTensor());
    } else if (value.isList()) {
        for (const IValue &item : value.toListRef()) {
            find_tensors(item, found);
        }
    }
}

IValue with_each_tensor(const IValue &value, Tensor (*change)(const Tensor &)) {
    if (value.isTensor()) {
        return value.toTensor().defined() ? change(value.toTensor()) : Tensor();
    }
    if (value.isList()) {
        c10::impl::GenericList list = value.toList().copy();
        for (size_t at = 0; at < list.size(); at++) {
            list.set(at, with_each_tensor(list.get(at), change));
        }
        return list;
    }
    return value;
}

Tensor copy_of(const Tensor &tensor) { return tensor.clone(); }

bool has_lost_its_memory(const Tensor &tensor) {
    return tensor.defined() && tensor.is_cuda() && tensor.numel() > 0 && tensor.has_storage() &&
           tensor.storage().nbytes() == 0;
}

// A CPU tensor over a CUDA tensor's memory. It keeps nothing alive, just as a kernel's pointer does not.
Tensor on_host(const Tensor &tensor) {
    if (!tensor.is_cuda()) {
        return tensor.clone();
    }
    at::TensorOptions options = at::TensorOptions().dtype(tensor.dtype());
    if (tensor.numel() == 0 || has_lost_its_memory(tensor)) {
        return at::empty(tensor.sizes(), options);
    }
    return at::from_blob(const_cast<void *>(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(), options);
}

bool is_written(const c10::Argument &argument) { return argument.alias_info() && argument.alias_info()->isWrite(); }

// The tensors that an operator gives values to: the arguments that it writes, and then what it returns that is new.
std::vector<Tensor> outputs_of(const c10::FunctionSchema &schema, const Stack &arguments, const Stack &returned) {
    std::vector<Tensor> outputs;
    for (size_t at = 0; at < arguments.size(); at++) {
        if (is_written(schema.arguments()[at])) {
            find_tensors(arguments[at], outputs);
        }
    }
    for (size_t at = 0; at < returned.size(); at++) {
        if (!schema.returns()[at].alias_info()) {
            find_tensors(returned[at], outputs);
        }
    }
    return outputs;
}

struct Computation {
    c10::OperatorHandle op;
    int gpu;
    Stack arguments;
    bool reads_lost_memory = false;
    std::vector<Tensor> results;
    std::vector<Tensor> destinations;

    void compute() {
        Unobserved unobserved;
        results.clear();
        if (reads_lost_memory) {
            simulated::gpu(gpu).next_kernels_error = cudaErrorIllegalAddress;
            return;
        }
        // The host code may write to its arguments too, so the CPU's kernel gets copies.
        Stack given = arguments;
        for (size_t at = 0; at < given.size(); at++) {
            if (is_written(op.schema().arguments()[at])) {
                given[at] = with_each_tensor(given[at], copy_of);
            }
        }
        Stack returned = given;
        try {
            op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), &returned);
            results = outputs_of(op.schema(), given, returned);
        } catch (const c10::Error &error) {
            // Any other error is either the host code's to raise, or about something that only a CPU cannot do.
            for (const char *words : ASSERTED) {
                if (error.msg().find(words) != std::string::npos) {
                    simulated::gpu(gpu).next_kernels_error = cudaErrorAssert;
                }
            }
        }
    }

    void deliver() {
        Unobserved unobserved;
        simulated::gpu(gpu).next_kernels_error = cudaSuccess;
        for (size_t at = 0; at < results.size() && at < destinations.size(); at++) {
            // Scratch outputs, which only a backward kernel reads, can differ between the devices.
            if (results[at].defined() && destinations[at].defined() && results[at].numel() == destinations[at].numel()) {
                destinations[at].copy_(results[at].reshape(destinations[at].sizes()));
            }
        }
    }
};

void add_step(int gpu, std::function<void()> work) {
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream(gpu).stream();
    std::lock_guard<std::mutex> locked(simulated::device_lock());
    // The handle of a default stream does not say whose it is.
    simulated::add_step(stream ? simulated::stream_of(stream) : simulated::gpu(gpu).default_stream, [work] {
        work();
        return true;
    });
}

// The GPU whose kernel would do the work, or -1. A copy between devices is a cudaMemcpy, which needs no help.
int gpu_for(const c10::OperatorHandle &op, const std::vector<Tensor> &tensors) {
    if (op.schema().name() == "aten::copy_" && tensors[0].device() != tensors[1].device()) {
        return -1;
    }
    for (const Tensor &tensor : tensors) {
        if (tensor.defined() && tensor.is_cuda()) {
            return tensor.get_device();
        }
    }
    return -1;
}

void run_with_values(const c10::OperatorHandle &op, DispatchKeySet keys, Stack *stack) {
    keys = keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);
    if (keys.highestPriorityTypeId() != DispatchKey::CUDA) {
        return op.redispatchBoxed(keys, stack);
    }
    const c10::FunctionSchema &schema = op.schema();
    Stack arguments(stack->end() - schema.arguments().size(), stack->end());
    std::vector<Tensor> tensors;
    for (const IValue &argument : arguments) {
        find_tensors(argument, tensors);
    }
    int gpu = gpu_for(op, tensors);
    if (gpu < 0) {
        return op.redispatchBoxed(keys, stack);
    }

    auto computation = std::make_shared<Computation>(Computation{op, gpu});
    computation->reads_lost_memory = std::any_of(tensors.begin(), tensors.end(), has_lost_its_memory);
    for (const IValue &argument : arguments) {
        Unobserved unobserved;
        computation->arguments.push_back(argument.isGenerator() ? IValue() : with_each_tensor(argument, on_host));
    }
    add_step(gpu, [computation] { computation->compute(); });
    try {
        op.redispatchBoxed(keys, stack);
    } catch (...) {
        add_step(gpu, [computation] { computation->deliver(); });
        throw;
    }
    Stack returned(stack->end() - schema.returns().size(), stack->end());
    for (const Tensor &output : outputs_of(schema, arguments, returned)) {
        Unobserved unobserved;
        computation->destinations.push_back(output.defined() ? on_host(output) : output);
    }
    add_step(gpu, [computation] { computation->deliver(); });
}

// Its host code sizes the result by a count that a kernel makes.
Tensor nonzero(DispatchKeySet keys, const Tensor &tensor) {
    if (!tensor.is_cuda()) {
        return at::_ops::nonzero::redispatch(keys & DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect), tensor);
    }
    Unobserved unobserved;
    return at::nonzero(tensor.cpu()).to(tensor.device());
}

bool can_be_given_values(const c10::OperatorHandle &op) {
    const std::string &name = op.schema().name();
    if (!name.starts_with("aten::") || op.hasKernelForDispatchKey(DispatchKey::BackendSelect)) {
        return false;
    }
    // These, and views, change or read only what the host knows of a tensor.
    for (const char *other : {"aten::set_", "aten::resize_", "aten::is_set_to", "aten::_local_scalar_dense"}) {
        if (name == other) {
            return false;
        }
    }
    for (const c10::Argument &result : op.schema().returns()) {
        if (result.alias_info() && !is_written(result)) {
            return false;
        }
    }
    // The CPU's kernels for these two kinds are generic ones.
    bool has_cpu_kernel = op.hasKernelForDispatchKey(DispatchKey::CPU) || name.starts_with("aten::_foreach");
    return name == "aten::copy_" || (has_cpu_kernel && op.hasKernelForDispatchKey(DispatchKey::CUDA));
}

} // namespace

extern "C" void simulated_give_values() {
    c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
    auto *library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::BackendSelect, __FILE__, __LINE__);
    library->impl("nonzero", nonzero);
    for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
        std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
        if (op && can_be_given_values(*op)) {
            library->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_with_values>());
        }
    }
}
