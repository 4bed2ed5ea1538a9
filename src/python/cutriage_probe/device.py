"""Waits for the GPU, so that a kernel's fault surfaces in the operation that launched it."""

from __future__ import annotations

import time
from typing import Any

import torch

from cutriage_probe import parts
from cutriage_probe.parts import Part

# The ids of the CUDA graphs that any thread is capturing.
captures: set[int] = set()
# An item for each thread that is inside `with VISIT`.
_visitors: list[None] = []


class Visit:
    """Encloses the probe's own use of the GPU, and says whether that is allowed.

    A wait or an allocation in any thread spoils a capture. So none is allowed during one, and a capture
    does not begin until each visit has ended.
    """

    def __enter__(self) -> bool:
        _visitors.append(None)
        return not captures

    def __exit__(self, *exception: object) -> None:
        _visitors.pop()


VISIT = Visit()


def make_way_for(graph: object) -> None:
    captures.add(id(graph))
    while _visitors:
        time.sleep(0.001)


def current_gpu() -> Any:
    """For a call with no tensors. It never starts CUDA in a process that has not."""
    # A build for the CPU lacks some of these names.
    build: Any = torch
    try:
        if build.cuda.is_initialized() and build._C._cuda_hasPrimaryContext(torch.cuda.current_device()):
            return torch.device("cuda", torch.cuda.current_device())
    except Exception as error:
        parts.lose(Part.WAITS, error)
    return None


def is_capturing() -> bool:
    """Whether this thread's launches go into a graph, and so do not run. It may raise the device's error."""
    return bool(torch.cuda.is_current_stream_capturing())


def wait(stream: Any) -> None:
    """Raises the device's error, if it has one. Other streams may hold collectives, so it leaves them alone."""
    if torch.cuda.get_sync_debug_mode():
        # The job wants a warning or an error for each wait. PyTorch does not count a wait for an event.
        stream.record_event().synchronize()
    else:
        stream.synchronize()


def on_cpu(tensor: Any) -> Any:
    """Every value that the probe reads comes through here, since a plain copy counts as a wait too."""
    if not tensor.is_cuda:
        return tensor
    if not torch.cuda.get_sync_debug_mode():
        return tensor.cpu()
    copy = tensor.to("cpu", non_blocking=True)
    wait(torch.cuda.current_stream(tensor.device))
    return copy
