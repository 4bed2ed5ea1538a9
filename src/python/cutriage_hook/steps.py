"""Counts a process's optimizer steps, and keeps the dataset indices of the batches that it drew last.

Both go into a shared mapping of the file `steps-PID` in the rank's folder. That costs no system call, can be read
while the job runs, and survives SIGKILL. src/ingest/steps.rs reads the file, and describes it.
"""

from __future__ import annotations

import mmap
import operator
import os
import struct
import sys

import torch

from cutriage_hook.notes import note, rank_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

WORD_BYTES = 8
SLOTS = 32
SLOT_WORDS = 256
# A slot starts with its batch's number, the step at which it was drawn, and its size.
MOST_INDICES = SLOT_WORDS - 3
# The attributes that we keep on a loader's iterator.
DRAWN = "_cutriage_drawn"
ORDERED = "_cutriage_ordered"


class Progress:
    def __init__(self) -> None:
        self.start_afresh()
        os.register_at_fork(after_in_child=self.start_afresh)

    def start_afresh(self) -> None:
        self.steps = 0
        self._batches = 0
        self._words: memoryview | None = None
        self._can_write = rank_folder() is not None

    def add_step(self) -> None:
        self.steps += 1
        words = self._words or self._open()
        if words is not None:
            words[0] = self.steps

    def add_batch(self, indices: list[int]) -> None:
        self._batches += 1
        words = self._words or self._open()
        if words is not None:
            kept = indices[:MOST_INDICES]
            start = (1 + self._batches % SLOTS * SLOT_WORDS) * WORD_BYTES
            struct.pack_into(f"{3 + len(kept)}q", words, start, self._batches, self.steps, len(indices), *kept)

    def _open(self) -> memoryview | None:
        if not self._can_write:
            return None
        try:
            with open(f"{rank_folder()}/steps-{os.getpid()}", "w+b") as file:
                # Writing the zeros claims the disk space now. A full disk would be a SIGBUS later.
                file.write(bytes((1 + SLOTS * SLOT_WORDS) * WORD_BYTES))
                file.flush()
                self._words = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        except OSError as error:
            self._can_write = False
            note("failed", f"steps: {type(error).__name__}: {error}")
        return self._words


progress = Progress()
# Each is called after every step. They must not raise.
listeners: list[Callable[[], None]] = []


def count_steps(optimizers: Any) -> None:
    """`optimizers` is the module torch.optim.optimizer."""
    is_being_compiled = torch.compiler.is_dynamo_compiling
    count_outside_the_graph = torch._compile._disable_dynamo(_count_step)

    def after_step(optimizer: object, _args: object, _kwargs: object) -> None:
        if not is_being_compiled():
            if not _is_inside_another_step(sys._getframe(1)):
                _count_step()
        elif type(optimizer).__module__.startswith("torch.optim."):
            # PyTorch's own optimizers end the graph anyway. Another's may be compiled whole, and goes uncounted.
            count_outside_the_graph()

    optimizers.register_optimizer_step_post_hook(after_step)


def _count_step() -> None:
    progress.add_step()
    for listener in listeners:
        listener()


def _is_inside_another_step(step: FrameType) -> bool:
    """An optimizer may wrap another, as ZeroRedundancyOptimizer does. PyTorch runs each step in the same function."""
    code = step.f_code
    frame = step.f_back
    while frame is not None:
        if frame.f_code is code:
            return True
        frame = frame.f_back
    return False


def follow_samples(loaders: Any) -> None:
    """`loaders` is the module torch.utils.data.dataloader. No frame of ours is on the stack while a loader waits."""
    in_process = loaders._SingleProcessDataLoaderIter
    with_workers = loaders._MultiProcessingDataLoaderIter
    real_next_index = loaders._BaseDataLoaderIter._next_index
    real_process_data = with_workers._process_data

    def draw(iterator: Any) -> Any:
        key = real_next_index(iterator)
        _hand_out(iterator, _as_indices(iterator, key))
        return key

    def order(iterator: Any) -> Any:
        """Workers are given their indices several batches ahead, each under the number of its task."""
        key = real_next_index(iterator)
        task = getattr(iterator, "_send_idx", 0)
        if task == 0:
            setattr(iterator, ORDERED, {})
        indices = _as_indices(iterator, key)
        if indices:
            getattr(iterator, ORDERED, {})[task] = indices
        return key

    def receive(iterator: Any, *args: Any, **kwargs: Any) -> Any:
        """The loader has just struck this batch's task off its list, in whichever order the batches come."""
        ordered = getattr(iterator, ORDERED, {})
        indices = []
        for task in ordered:
            if task not in getattr(iterator, "_task_info", ordered):
                indices = ordered.pop(task)
                break
        _hand_out(iterator, indices)
        return real_process_data(iterator, *args, **kwargs)

    in_process._next_index = draw
    with_workers._next_index = order
    with_workers._process_data = receive


def last_drawn(iterator: object) -> list[int]:
    """The indices of the batch that a loader's iterator gave last. There are none for a stream."""
    return getattr(iterator, DRAWN, [])


def _hand_out(iterator: object, indices: list[int]) -> None:
    setattr(iterator, DRAWN, indices)
    try:
        progress.add_batch(indices)
    except struct.error:
        # An index is too large for a word.
        pass


def _as_indices(iterator: Any, key: Any) -> list[int]:
    """A sampler may give any key, such as a file's name or a generator. Only integers are kept."""
    try:
        if hasattr(key, "tolist"):
            key = key.tolist()
        is_batch = isinstance(key, list) or (isinstance(key, tuple) and iterator._auto_collation)
        return list(map(operator.index, key if is_batch else [key]))
    except Exception:
        return []
