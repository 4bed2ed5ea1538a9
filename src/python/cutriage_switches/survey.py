"""Notes what the job uses, in the words that profiles/switches.toml lists. Each is on disk before the job can abort."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any, Callable

from cutriage_hook.imports import after_import
from cutriage_hook.notes import attempt, note

# The modules through which a job reaches a setting or a variable.
GO_BETWEENS = {"os", "_collections_abc", "collections.abc", "contextlib", "torch", "torch.nn.attention"}
GO_BETWEEN_PACKAGES = ("cutriage_", "torch.backends")
NOT_THE_JOB = ("torch.", "importlib", "_frozen_importlib")

_noted: set[str] = set()
_torch: Any = None


def uses(what: str) -> None:
    if what not in _noted:
        _noted.add(what)
        note("uses", what)


def touches(verb: str, name: str) -> None:
    """Notes that the job `reads` or `sets` something. PyTorch reads all of its settings, so that does not count."""
    # Dynamo cannot trace a look at the stack, and would break the job's graph.
    if _torch is not None and _torch.compiler.is_dynamo_compiling():
        return
    what = f"{verb} {name}"
    if what not in _noted and _caller_is_the_job():
        uses(what)


def _caller_is_the_job() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module not in GO_BETWEENS and not module.startswith(GO_BETWEEN_PACKAGES):
            return not module.startswith(NOT_THE_JOB)
        frame = frame.f_back
    return False


def call_first(owner: Any, name: str, action: Callable[[], object]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def both(*args: Any, **kwargs: Any) -> Any:
        action()
        return original(*args, **kwargs)

    setattr(owner, name, both)


def watch_torch(torch: Any) -> None:
    global _torch
    _torch = torch
    uses("torch")
    # Its kernels cannot be told apart without a wrapper round every operator, which would change the job.
    torch.cuda._lazy_call(lambda: uses("torch-cuda"))
    attempt("survey", lambda: call_first(torch.cuda.CUDAGraph, "capture_begin", lambda: uses("needs-cache")))
    attempt("survey", lambda: call_first(torch.nn.DataParallel, "__init__", lambda: uses("data-parallel")))
    attempt("survey", lambda: call_first(torch._TorchCompileInductorWrapper, "__call__", _uses_inductor))
    after_import("torch._dynamo", _watch_dynamo)


def _watch_dynamo(dynamo: Any) -> None:
    optimize = dynamo.optimize
    # Libraries decorate functions that the job never calls, so nothing counts until something is traced.
    asked_for = {"compile"}

    @functools.wraps(optimize)
    def optimize_and_note(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("nopython") and hasattr(dynamo, "set_stance"):
            asked_for.add("fullgraph")
        return optimize(*args, **kwargs)

    def note_all() -> None:
        for what in asked_for:
            uses(what)

    dynamo.optimize = optimize_and_note
    # A registered callback would not outlive torch.compiler.reset().
    call_first(dynamo.callback_handler, "run_start_callbacks", note_all)


def _uses_inductor() -> None:
    from importlib import import_module

    uses("inductor")
    if getattr(import_module("torch._inductor.config"), "use_static_cuda_launcher", False):
        uses("static-launcher")
