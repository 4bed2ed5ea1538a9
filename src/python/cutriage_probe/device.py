"""Waits for the GPU, so that a kernel's fault surfaces in the operation that launched it."""

from __future__ import annotations

from typing import Any

import torch


def gpu_of(tensors: list[Any]) -> Any:
    """The device of the first tensor that is on a GPU, or None."""
    for tensor in tensors:
        if tensor.is_cuda:
            return tensor.device
    return None


def current_gpu() -> Any:
    """For a call with no tensors. It never starts CUDA in a process that has not."""
    # A build for the CPU lacks some of these names.
    build: Any = torch
    if build.cuda.is_initialized() and build._C._cuda_hasPrimaryContext(torch.cuda.current_device()):
        return torch.device("cuda", torch.cuda.current_device())
    return None


def is_capturing() -> bool:
    """Waiting or reading a value would break the capture of a CUDA graph."""
    return bool(torch.cuda.is_current_stream_capturing())


def wait(gpu: Any) -> None:
    """Raises the device's error, if it has one. Other streams may hold collectives, so it leaves them alone."""
    torch.cuda.current_stream(gpu).synchronize()
