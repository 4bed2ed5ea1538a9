"""The GPU memory around a tensor, within the segment that PyTorch's cache has carved it from.

With the cache off there are no segments, so nothing is read. The sanitizer sees every overrun then.
"""

from __future__ import annotations

import bisect
import ctypes
import functools
import gc
from typing import Any

import torch

from cutriage_hook.run_files import RunFiles
from cutriage_probe.device import on_cpu
from cutriage_probe.edges import Edge, Write
from cutriage_probe.values import has_memory

# The cache rounds each block up to a multiple of this.
BLOCK_BYTES = 512

_has_side_streams = False


def watch_streams() -> None:
    stream_class: Any = torch.cuda.Stream
    real_new = stream_class.__new__

    @functools.wraps(real_new)
    def new(*args: Any, **kwargs: Any) -> Any:
        global _has_side_streams
        # With an id it only names a stream, as `current_stream` does.
        if "stream_id" not in kwargs:
            _has_side_streams = True
        return real_new(*args, **kwargs)

    stream_class.__new__ = staticmethod(new)


@functools.lru_cache(maxsize=None)
def can_be_read() -> bool:
    """initcheck would report our own copies of padding."""
    is_initcheck = any(flag["value"] == "initcheck" for flag in RunFiles().plan["flags"])
    return not is_initcheck and torch.cuda.get_allocator_backend() == "native"


class GpuMemory:
    """Made just before a call."""

    def __init__(self, device: Any) -> None:
        self._device = device
        statistics = self._statistics()
        self._allocations = statistics["allocation"]["all"]["allocated"]
        # These change whenever a segment comes, goes or grows.
        reserved = statistics["reserved_bytes"]["all"]
        self._segments = _segments(device.index, reserved["allocated"], reserved["freed"], reserved["current"])

    def room(self, start: int, end: int) -> tuple[int, int]:
        at = bisect.bisect_right(self._segments, (start, 1 << 64)) - 1
        return self._segments[at] if at >= 0 and end <= self._segments[at][1] else (start, end)

    def read(self, address: int, into: memoryview) -> int:
        bindings: Any = torch._C
        storage = bindings._construct_storage_from_data_pointer(address, self._device, len(into))
        copy = on_cpu(torch.empty(0, dtype=torch.uint8, device=self._device).set_(storage))
        into[:] = ctypes.string_at(copy.data_ptr(), len(into))
        return len(into)

    def write_at(self, edge: Edge) -> Write | None:
        is_a_block = edge.tensor.untyped_storage().resizable() and edge.start % BLOCK_BYTES == 0
        padding = -edge.end % BLOCK_BYTES if is_a_block and edge.is_the_end else 0
        length = edge.written_bytes(padding or edge.tensor.element_size(), lambda _address: False)
        return Write(length, is_in_padding=padding > 0) if length else None

    def could_be_anothers(self, edge: Edge, results: list[tuple[int, int]]) -> bool:
        """Whether something may have had its own reason to write the neighbouring block."""
        if self._statistics()["allocation"]["all"]["allocated"] - self._allocations > len(results):
            # The call has had scratch space, which may have been there.
            return True
        segments = _snapshot(self._device.index)
        neighbour = edge.outside(0)
        if _is_unused(segments, neighbour):
            return False
        has_collectives = torch.distributed.is_available() and torch.distributed.is_initialized()
        if _has_side_streams or has_collectives or len({segment["stream"] for segment in segments}) > 1:
            return True
        # A block that Python knows nothing of may be a library's workspace.
        return not _is_in_a_tensor(neighbour)

    def _statistics(self) -> Any:
        return torch.cuda.memory_stats_as_nested_dict(self._device)


def _snapshot(gpu: int) -> list[Any]:
    take: Any = torch.cuda.memory_snapshot
    return [segment for segment in take() if segment["device"] == gpu]


@functools.lru_cache(maxsize=16)
def _segments(gpu: int, *_state_of_the_cache: int) -> list[tuple[int, int]]:
    return sorted((segment["address"], segment["address"] + segment["total_size"]) for segment in _snapshot(gpu))


def _is_unused(segments: list[Any], address: int) -> bool:
    for segment in segments:
        start = segment["address"]
        for block in segment["blocks"]:
            if start <= address < start + block["size"]:
                return bool(block["state"] == "inactive")
            start += block["size"]
    return False


def _is_in_a_tensor(address: int) -> bool:
    for thing in gc.get_objects():
        if issubclass(type(thing), torch.Tensor) and has_memory(thing):
            storage = thing.untyped_storage()
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                return True
    return False
