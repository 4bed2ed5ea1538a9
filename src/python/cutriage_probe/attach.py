"""Puts the recorder in the way of each kind of operation, once the job has imported PyTorch."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from cutriage_hook import after_import
from cutriage_probe import compiler, extensions, inductor, registrations, threads, triton_kernels
from cutriage_probe.dispatch import ProbeMode
from cutriage_probe.extension_calls import ExtensionCalls
from cutriage_probe.operators import Operator
from cutriage_probe.recorder import Call, Recorder
from cutriage_probe.settings import Settings


def attach(settings: Settings, rank_folder: str) -> None:
    recorder = Recorder(settings, rank_folder)
    mode = ProbeMode(recorder, settings.rules)
    registrations.watch()
    extensions.observe(ExtensionCalls(recorder))
    _watch_graph_replays(recorder)
    compiler.keep_working(mode)
    after_import("triton.runtime.jit", lambda jit: triton_kernels.watch(jit.JITFunction, recorder))
    after_import(
        "triton.runtime.interpreter", lambda module: triton_kernels.watch(module.InterpretedFunction, recorder)
    )
    after_import(
        "torch._inductor.runtime.triton_heuristics", lambda module: inductor.watch_triton_kernels(module, recorder)
    )
    threads.enter_all(threads.Visitor(mode.enter_thread, mode.leave_thread))


def _watch_graph_replays(recorder: Recorder) -> None:
    """The kernels in a CUDA graph cannot be told apart, but the replay can be named."""
    operator = Operator("torch.cuda.CUDAGraph.replay", "graph", [], lambda: None)
    graph_class: Any = torch.cuda.CUDAGraph
    real_replay = graph_class.replay

    @functools.wraps(real_replay)
    def replay(graph: Any) -> Any:
        return recorder.run(Call(operator, (), {}, sys._getframe(1)), real_replay, (graph,), {})

    graph_class.replay = replay
