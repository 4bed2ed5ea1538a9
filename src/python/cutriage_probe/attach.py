"""Puts the recorder in the way of each kind of operation, once the job has imported PyTorch.

Until the step that matters the probe sleeps, and the job runs at its own speed. It then notes only what it could
not learn later, such as who registered an operator.
"""

from __future__ import annotations

import torch

from cutriage_hook import note, steps
from cutriage_probe import (
    batches,
    composites,
    dataset_changes,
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
    attempt_after_import(Part.BATCHES, "datasets.arrow_dataset", dataset_changes.watch)
    if settings.from_step == 0:
        _wake(settings, recorder)
    else:
        note("probe-asleep", str(settings.from_step))
        steps.listeners.append(lambda: attempt(Part.OPERATORS, lambda: _wake_if_due(settings, recorder)))


def _wake_if_due(settings: Settings, recorder: Recorder) -> None:
    if recorder.is_awake or steps.progress.steps < settings.from_step:
        return
    # A mode that was entered inside another, or inside backward, would be taken off with it.
    if torch._C._len_torch_dispatch_stack() == 0 and torch._C._current_autograd_node() is None:
        _wake(settings, recorder)


def _wake(settings: Settings, recorder: Recorder) -> None:
    recorder.is_awake = True
    attempt(Part.REPLAYS, lambda: graphs.watch_replays(recorder))
    if settings.lineage:
        attempt(Part.BATCHES, lambda: batches.watch(recorder.add_batch))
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
