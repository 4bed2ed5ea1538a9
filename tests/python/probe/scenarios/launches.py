"""Triton launches, for test_kernels.py. With no GPU, a compiled launch gets as far as asking for the driver."""

import contextlib
import os

import torch
import triton
import triton.language as tl
from forks import run_all, scenario

STEP = tl.constexpr(2)


@triton.jit
def doubled(values):
    return values * STEP


@triton.heuristics({"BLOCK": lambda arguments: 8})
@triton.jit
def double_kernel(out, count, BLOCK: tl.constexpr, KIND: tl.constexpr):
    tl.store(out + tl.arange(0, BLOCK), doubled(tl.arange(0, BLOCK)).to(KIND))


@scenario
def compiled():
    with contextlib.suppress(RuntimeError):
        double_kernel[lambda meta: (meta["count"] // meta["BLOCK"],)](torch.zeros(16), 16, KIND=tl.float32, num_warps=2)


@scenario
def interpreted():
    os.environ["TRITON_INTERPRET"] = "1"
    from shift import Shift

    Shift()(torch.zeros(1024))


@scenario
def inductors():
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    # Making one properly needs a GPU. The real `run` then fails on this one, which is enough to be recorded.
    kernel = object.__new__(CachingAutotuner)
    kernel.fn = double_kernel.fn
    kernel.filename = None
    kernel.inductor_meta = {"kernel_name": "triton_poi_fused_mul_0"}
    with contextlib.suppress(AttributeError):
        kernel.run(torch.zeros(16), 16, stream=1234)


if __name__ == "__main__":
    run_all()
