"""The parts of the probe. Each leans on its own internals of PyTorch, so each can be lost by itself.

A loss is noted as the hook notes its own. profiles/python-parts.toml says what each one costs.
"""

from __future__ import annotations

import enum
from types import ModuleType
from typing import Callable

from cutriage_hook import after_import, note


class Part(enum.Enum):
    BACKWARD = "backward"
    BATCHES = "batches"
    CAPTURES = "graph captures"
    COMPILER = "torch.compile"
    COMPOSITES = "composite operators"
    ENDINGS = "endings"
    EXTENSIONS = "extensions"
    INDUCTOR = "Inductor's kernels"
    LINEAGE = "lineage"
    MODULES = "module names"
    OPERATORS = "operators"
    OVERRUNS = "overruns"
    REGISTRATIONS = "registrations"
    REPLAYS = "graph replays"
    THREADS = "threads"
    TRITON = "Triton's kernels"
    VALUES = "values"
    WAITS = "waits"


_lost: set[Part] = set()


def lose(part: Part, error: Exception) -> None:
    """A part may fail again in every operation, so only its first failure is noted."""
    if part not in _lost:
        _lost.add(part)
        note("failed", f"{part.value}: {type(error).__name__}: {error}")


def attempt(part: Part, action: Callable[[], object]) -> None:
    try:
        action()
    except Exception as error:
        lose(part, error)


def attempt_after_import(part: Part, name: str, action: Callable[[ModuleType], object]) -> None:
    after_import(name, lambda module: attempt(part, lambda: action(module)))
