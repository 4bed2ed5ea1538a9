"""Puts the recorder in the way of each kind of operation, once the job has imported PyTorch."""

from __future__ import annotations

from cutriage_probe import (
    composites,
    extensions,
    gpu_memory,
    graphs,
    inductor,
    places,
    registrations,
    threads,
    triton_kernels,
)
from cutriage_probe.extension_calls import ExtensionCalls
from cutriage_probe.parts import Part, attempt, attempt_after_import
from cutriage_probe.recorder import Recorder
from cutriage_probe.settings import Settings


def attach(settings: Settings, rank_folder: str) -> None:
    recorder = Recorder(settings, rank_folder)
    extensions.observe(ExtensionCalls(recorder))
    attempt(Part.MODULES, places.follow_modules)
    attempt(Part.BACKWARD, places.follow_autograd)
    attempt(Part.REGISTRATIONS, registrations.watch)
    attempt(Part.COMPOSITES, lambda: composites.watch(recorder))
    attempt(Part.OVERRUNS, gpu_memory.watch_streams)
    attempt(Part.CAPTURES, graphs.watch_captures)
    attempt(Part.REPLAYS, lambda: graphs.watch_replays(recorder))
    attempt_after_import(Part.TRITON, "triton.runtime.jit", lambda jit: triton_kernels.watch(jit.JITFunction, recorder))
    attempt_after_import(
        Part.TRITON,
        "triton.runtime.interpreter",
        lambda module: triton_kernels.watch(module.InterpretedFunction, recorder),
    )
    attempt_after_import(
        Part.INDUCTOR,
        "torch._inductor.runtime.triton_heuristics",
        lambda module: inductor.watch_triton_kernels(module, recorder),
    )
    attempt(Part.OPERATORS, lambda: _watch_operators(settings, recorder))


def _watch_operators(settings: Settings, recorder: Recorder) -> None:
    # These need PyTorch's dispatch modes even to be imported.
    from cutriage_probe import compiler
    from cutriage_probe.dispatch import ProbeMode

    mode = ProbeMode(recorder, settings.rules)
    attempt(Part.COMPILER, lambda: compiler.keep_working(mode))
    threads.enter_all(threads.Visitor(mode.enter_thread, mode.leave_thread))
