"""Takes away one of the probe's internals at a time, for test_parts.py.

This starts with no probe. Each fork breaks its internal, starts the probe, and runs the same job.
"""

import contextlib
import importlib.machinery
import os
import sys
import threading
from functools import partial

import cutriage_probe
import torch
import torch._dynamo.trace_rules
import triton
from forks import run_all, scenario
from torch._inductor.runtime import triton_heuristics

# PyTorch or Python needs these itself, so they are gone only while the probe attaches.
GONE_AT_FIRST = [
    (sys, "excepthook"),
    (importlib.machinery, "ExtensionFileLoader"),
    (threading.Thread, "_bootstrap_inner"),
    (torch.nn.Module, "_call_impl"),
    (torch._C, "_current_autograd_node"),
    (torch._C._autograd, "_get_sequence_nr"),
    (torch._C, "_jit_get_operation"),
    (torch._C, "_get_operation_overload"),
    (torch._C, "_push_on_torch_dispatch_stack"),
    (torch._C, "_pop_torch_dispatch_stack"),
    (torch._C, "_len_torch_dispatch_stack"),
    (torch._C, "_get_dispatch_stack_at"),
    (torch.utils._python_dispatch, "TorchDispatchMode"),
    (torch.utils.data.dataloader._BaseDataLoaderIter, "__next__"),
    (torch.cuda, "CUDAGraph"),
    (torch.cuda, "Stream"),
    (torch._dynamo.trace_rules, "SKIP_DIRS"),
    (sys.modules["triton.runtime.jit"], "JITFunction"),
    (triton_heuristics, "CachingAutotuner"),
]
GONE_FOR_GOOD = [
    (torch._C, "_dispatch_get_all_op_names"),
    (torch._C, "_dispatch_has_kernel"),
    (torch._C, "_DisableTorchDispatch"),
    (torch._C._functorch, "is_functorch_wrapped_tensor"),
    (torch._ops.OpOverload, "namespace"),
    (torch.nn.Module, "named_modules"),
]


@triton.jit
def idle_kernel(out):
    pass


def job():
    import rows

    model = torch.nn.Sequential(torch.nn.Tanh())
    angles = torch.zeros(2, requires_grad=True)
    model(angles).sum().backward()
    with contextlib.suppress(IndexError):
        torch.ones(2)[torch.tensor([5])]
    rows.fill(0, 0)
    library = torch.library.Library("mine", "DEF")
    library.define("same(Tensor x) -> Tensor")
    library.impl("same", torch.clone, "CompositeImplicitAutograd")
    torch.ops.mine.same(angles)
    thread = threading.Thread(target=angles.cos)
    thread.start()
    thread.join()
    # With no GPU, it gets as far as asking for the driver.
    with contextlib.suppress(RuntimeError):
        idle_kernel[(1,)](angles)
    return angles.grad.tolist()


def start_probe():
    os.environ["CUTRIAGE_PROBE"] = os.environ["PROBE_SETTINGS"]
    cutriage_probe.start()


@scenario
def nothing():
    start_probe()
    return job()


def without(holder, name, is_put_back):
    internal = vars(holder)[name]
    delattr(holder, name)
    start_probe()
    if is_put_back:
        setattr(holder, name, internal)
    return job()


if __name__ == "__main__":
    for holder, name in GONE_AT_FIRST + GONE_FOR_GOOD:
        broken = partial(without, holder, name, is_put_back=(holder, name) in GONE_AT_FIRST)
        broken.__name__ = f"{holder.__name__.rpartition('.')[2]}.{name}"
        scenario(broken)
    run_all()
