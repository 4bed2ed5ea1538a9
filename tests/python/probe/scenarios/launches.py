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


if __name__ == "__main__":
    run_all()
