"""Memory pools: they are off for an exact check, until the job does something that cannot work without one.

PyTorch calls its pool a cache. With it off, a CUDA graph cannot be captured, and a MemPool holds nothing.
"""

from __future__ import annotations

import functools
import gc
import os
from typing import Any, Callable

from cutriage_hook.imports import after_import
from cutriage_hook.notes import attempt, note

NO_CACHE = "PYTORCH_NO_CUDA_MEMORY_CACHING"
CAPTURE = "the job captured a CUDA graph"


def _call_first(owner: Any, name: str, action: Callable[..., object]) -> None:
    """From now on, `action` gets the arguments of each call of that function, before the function does."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*args: Any, **kwargs: Any) -> Any:
        attempt(f"pools in {name}", lambda: action(*args))
        return original(*args, **kwargs)

    setattr(owner, name, both)


class TorchCache:
    """The cache of a process in which cutriage, and not the user, has set the variable that turns it off."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._set_enabled = torch._C._cuda_cudaCachingAllocator_enable
        self._is_needed = False
        self._was_off = False
        # For each graph that is being captured.
        self._held: dict[int, list[object]] = {}

    def watch(self) -> None:
        cuda = self._torch.cuda
        cuda._lazy_call(lambda: attempt("pools", self._take_over))
        attempt("pools for graphs", lambda: self._watch_captures(cuda.CUDAGraph))
        attempt("pools for MemPool", lambda: self._need_for(cuda.MemPool, "__init__", "the job made a MemPool"))
        after_import("torch._inductor.cudagraph_utils", self._watch_inductor)

    def _take_over(self) -> None:
        """PyTorch reads the variable at its first allocation, and no call can undo it afterwards.

        So that allocation, an empty one, is made without it. Child processes still get the variable.
        """
        value = os.environ.pop(NO_CACHE, None)
        if value is None:
            note("pooled", f"the job unset {NO_CACHE}")
            return
        try:
            self._torch.UntypedStorage(0, device="cuda")
        finally:
            os.environ[NO_CACHE] = value
            self._was_off = not self._is_needed
            self._set_enabled(self._is_needed)

    def _turn_on(self, reason: str) -> None:
        """It stays on, since memory that is allocated and freed on either side of a switch may be freed wrongly."""
        if not self._is_needed:
            self._is_needed = True
            self._set_enabled(True)
            note("pooled", reason)

    def _need_for(self, owner: Any, name: str, reason: str) -> None:
        _call_first(owner, name, lambda *_: self._turn_on(reason))

    def _watch_inductor(self, utilities: Any) -> None:
        # Where the cache is off, this would make Inductor skip the graphs, and so leave them unchecked.
        if hasattr(utilities, "check_caching_allocator_for_cudagraphs"):
            self._need_for(utilities, "check_caching_allocator_for_cudagraphs", "torch.compile made CUDA graphs")

    def _watch_captures(self, graph_class: Any) -> None:
        end = graph_class.capture_end

        @functools.wraps(end)
        def end_and_let_go(graph: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return end(graph, *args, **kwargs)
            finally:
                self._held.pop(id(graph), None)

        graph_class.capture_end = end_and_let_go
        _call_first(graph_class, "capture_begin", self._before_capture)

    def _before_capture(self, graph: Any, *_: object) -> None:
        self._turn_on(CAPTURE)
        # A tensor from before the switch calls cudaFree when it dies, which would spoil the capture and abort.
        if self._was_off:
            self._held[id(graph)] = self._all_tensors()

    def _all_tensors(self) -> list[object]:
        """Each holds its memory and its autograd graph. Gradients may have no Python object until they are asked for."""
        tensors = [each for each in gc.get_objects() if issubclass(type(each), self._torch.Tensor)]
        with self._torch._C.DisableTorchFunction():
            return tensors + [tensor.grad for tensor in tensors if tensor.is_leaf]


def watch_torch(torch: Any) -> None:
    attempt("memory statistics", lambda: _note_use_of_statistics(torch.cuda.memory))
    # A build for the CPU has no such switch, nor has a release before 2.6.
    if hasattr(torch._C, "_cuda_cudaCachingAllocator_enable"):
        TorchCache(torch).watch()


def _note_use_of_statistics(memory: Any) -> None:
    """memory_allocated() and its kin all read these, which stay 0 while the cache is off."""
    note_once = functools.lru_cache(maxsize=None)(lambda: note("read-memory-statistics"))
    _call_first(memory, "memory_stats_as_nested_dict", lambda *_: note_once())


def turn_off_cupys(cupy: Any) -> None:
    """CuPy has no variable for this."""
    pool = cupy.get_default_memory_pool()

    def turn_on(*_: object) -> None:
        # An array that is freed during a capture must stay allocated for the replays. The job's own choice stands.
        if cupy.cuda.get_allocator() is unpooled:
            cupy.cuda.set_allocator(pool.malloc)
            note("pooled", "CuPy captured a CUDA graph")

    cupy.cuda.set_allocator(None)
    unpooled = cupy.cuda.get_allocator()
    _call_first(cupy.cuda.stream._BaseStream, "begin_capture", turn_on)
