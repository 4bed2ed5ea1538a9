"""Catches a kernel that writes past an argument, by comparing the bytes beside each one before and after the call.

It only reads, and in place. It accuses a call only where nothing else could have changed those bytes.
"""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import threading
import time
from typing import Any, Iterator

import torch

from cutriage_hook.steps import progress
from cutriage_probe import device, gpu_memory, parts
from cutriage_probe.edges import Edge, Write
from cutriage_probe.gpu_memory import GpuMemory
from cutriage_probe.host_memory import HostMemory
from cutriage_probe.operators import Operator
from cutriage_probe.parts import Part
from cutriage_probe.record import Record
from cutriage_probe.values import Pointer, Source, Unknown, has_memory

WATCHED_KINDS = ("custom", "extension", "triton")
OUTSIDE_BYTES = 4096
INSIDE_BYTES = 64
WINDOW_BYTES = OUTSIDE_BYTES + INSIDE_BYTES
LONGEST_TABLE = 1 << 16
PLAIN_TYPES = (type(None), bool, int, float, complex, str, torch.dtype, torch.device, torch.layout, torch.memory_format)

# Only a process's first overrun is told, since it may have caused the rest.
_caught_in = 0


def before(operator: Operator, args: Any, kwargs: dict[str, Any], may_use_gpu: bool) -> Watch | None:
    """Call it last before the call. With `may_use_gpu` false, only tensors on the CPU are watched."""
    if _caught_in == os.getpid():
        return None
    try:
        with _looking() as is_gpu_free:
            return Watch(operator, args, kwargs, may_use_gpu and is_gpu_free)
    except Exception as error:
        parts.lose(Part.OVERRUNS, error)
        return None


def after(watch: Watch, result: Any, record: Record, number: int) -> None:
    """Call it first once the call's kernels have finished."""
    if _caught_in == os.getpid():
        return
    try:
        with _looking() as is_gpu_free:
            overrun = watch.find_overrun(result, is_gpu_free)
        if overrun is not None:
            _tell(record, number, *overrun)
    except Exception as error:
        parts.lose(Part.OVERRUNS, error)


class Watch:
    def __init__(self, operator: Operator, args: Any, kwargs: dict[str, Any], may_use_gpu: bool) -> None:
        self._operator = operator
        self._args = args
        self._kwargs = kwargs
        self._edges: list[Edge] = []
        self._memories: dict[Any, HostMemory | GpuMemory] = {}
        self._threads = _time_of_other_threads()
        self._take_copies(may_use_gpu)

    def _take_copies(self, may_use_gpu: bool) -> None:
        storages = _storages_in([self._args, self._kwargs])
        if not storages:
            return
        # Copies on the heap could lie in the overrun's way, and would move the job's own allocations.
        space = memoryview(mmap.mmap(-1, 4 * WINDOW_BYTES * len(storages), flags=mmap.MAP_PRIVATE))
        for (start, end), tensor in storages.items():
            memory = self._memory_of(tensor, may_use_gpu)
            if memory is None:
                continue
            lowest, highest = memory.room(start, end)
            lowest = max([lowest, start - OUTSIDE_BYTES, *(other[1] for other in storages if other[0] < start)])
            highest = min([highest, end + OUTSIDE_BYTES, *(other[0] for other in storages if other[1] > end)])
            inside = min(INSIDE_BYTES, end - start)
            for is_the_end, address, limit in [(True, end - inside, highest), (False, lowest, start + inside)]:
                length = memory.read(address, space[: limit - address]) if limit - address > inside else 0
                edge = Edge(tensor, start, end, is_the_end, address, space[:length], space[length : 2 * length])
                if length > inside and (is_the_end or length == limit - address):
                    self._edges.append(edge)
                    space = space[2 * length :]

    def _memory_of(self, tensor: Any, may_use_gpu: bool) -> HostMemory | GpuMemory | None:
        place = tensor.device
        if place not in self._memories:
            if place.type == "cpu":
                self._memories[place] = HostMemory()
            elif place.type == "cuda" and may_use_gpu and gpu_memory.can_be_read():
                self._memories[place] = GpuMemory(place)
        return self._memories.get(place)

    def find_overrun(self, result: Any, may_use_gpu: bool) -> tuple[Edge, Write] | None:
        # All are read first, since our own allocations change the heap.
        changed = [edge for edge in self._edges if self._has_changed(edge, may_use_gpu)]
        for edge in changed:
            write = self._memories[edge.tensor.device].write_at(edge)
            if write is not None and (write.is_in_padding or not self._has_another_cause(edge, result)):
                return edge, write
        return None

    def _has_changed(self, edge: Edge, may_use_gpu: bool) -> bool:
        # The call may have resized its argument.
        if _extent(edge.tensor) != (edge.start, edge.end) or (edge.tensor.is_cuda and not may_use_gpu):
            return False
        memory = self._memories[edge.tensor.device]
        length = memory.read(edge.address, edge.after)
        # The heap may have shrunk. What is gone counts as unchanged.
        edge.after[length:] = edge.before[length:]
        return edge.before != edge.after

    def _has_another_cause(self, edge: Edge, result: Any) -> bool:
        arguments = _storages_in([self._args, self._kwargs])
        results = [extent for extent in _storages_in(result) if extent not in arguments]
        if any(start <= edge.outside(0) < end for start, end in [*results, *arguments]):
            return True
        if _time_of_other_threads() != self._threads:
            return True
        # An object that we cannot look into may hold the neighbour.
        if not all(isinstance(value, (Source, *PLAIN_TYPES, torch.Tensor)) for value in self._values()):
            return True
        # Compiled code may write through a pointer that it was given earlier, and only read this argument.
        if not (edge.changed_inside() or self._operator.kind == "triton" or self._is_declared_written(edge)):
            return True
        if self._memories[edge.tensor.device].could_be_anothers(edge, results):
            return True
        return any(_holds_address_at(edge, value) for value in self._values())

    def _values(self) -> Iterator[Any]:
        return _leaves([self._args, self._kwargs])

    def _is_declared_written(self, edge: Edge) -> bool:
        if self._operator.kind != "custom":
            return False
        for schema in torch._C._jit_get_schemas_for_operator(self._operator.name):
            for place, parameter in enumerate(schema.arguments):
                value = self._args[place] if place < len(self._args) else self._kwargs.get(parameter.name)
                is_written = parameter.alias_info is not None and parameter.alias_info.is_write
                if is_written and (edge.start, edge.end) in _storages_in(value):
                    return True
        return False


@contextlib.contextmanager
def _looking() -> Iterator[bool]:
    """Hides our own tensor operations from the job, and says whether the GPU may be used."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad(), device.VISIT as is_free:
        yield is_free


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Pointer):
        yield value.tensor
    elif isinstance(value, (list, tuple, dict)) and not isinstance(value, (Source, Unknown)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _extent(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _storages_in(value: Any) -> dict[tuple[int, int], Any]:
    """A tensor of each storage, by the storage's first address and the one after its last."""
    tensors = [leaf for leaf in _leaves(value) if isinstance(leaf, torch.Tensor) and has_memory(leaf)]
    return {_extent(tensor): tensor for tensor in tensors if tensor.untyped_storage().nbytes() > 0}


def _holds_address_at(edge: Edge, value: Any) -> bool:
    """Whether an argument points to the neighbour, as a number or in a table of pointers."""
    lowest = edge.end if edge.is_the_end else edge.start - LONGEST_TABLE
    highest = edge.end if edge.is_the_end else edge.start - 1
    if isinstance(value, int):
        return lowest <= value <= highest
    if not isinstance(value, torch.Tensor) or not has_memory(value) or value.numel() > LONGEST_TABLE:
        return False
    if value.is_floating_point() or value.element_size() != 8 or value.is_complex():
        return False
    table = device.on_cpu(value).view(torch.int64)
    return bool(((table >= lowest) & (table <= highest)).any())


def _time_of_other_threads() -> dict[int, int]:
    """The CPU time of each other Python thread. One whose time has stood still has written nothing."""
    times = {}
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and thread.native_id is not None:
            # This is how Linux numbers a thread's clock. Python's own way can crash once the thread has ended.
            with contextlib.suppress(OSError):
                times[thread.native_id] = time.clock_gettime_ns(~thread.native_id << 3 | 6)
    return times


def _tell(record: Record, number: int, edge: Edge, write: Write) -> None:
    global _caught_in
    _caught_in = os.getpid()
    overrun = {
        "number": number,
        "step": progress.steps,
        "storage": edge.start,
        "nearest": edge.outside(0),
        "furthest": edge.outside(write.length - 1),
        "is_in_padding": write.is_in_padding,
        "may_go_further": write.length > edge.reach - edge.tensor.element_size(),
    }
    # The heap may be broken now, so this comes first, and without a buffer from it.
    file = os.open(os.path.join(record.folder, "overrun.json"), os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(file, json.dumps(overrun).encode())
    finally:
        os.close(file)
    record.add_lasting_failure({"kind": "overrun", "number": number})
