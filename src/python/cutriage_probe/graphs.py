"""CUDA graphs: the probe keeps off the GPU while one is captured, and records each replay as one operation."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from cutriage_probe import device
from cutriage_probe.operators import Operator
from cutriage_probe.recorder import Call, Recorder


def watch_captures() -> None:
    graph_class: Any = torch.cuda.CUDAGraph
    real_begin = graph_class.capture_begin
    # Newer versions end a capture in two steps, which a job may take one by one.
    end_name = "capture_end_pre" if "capture_end_pre" in vars(graph_class) else "capture_end"
    real_end = getattr(graph_class, end_name)

    @functools.wraps(real_begin)
    def begin(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            device.make_way_for(graph)
            return real_begin(graph, *args, **kwargs)
        except BaseException:
            device.captures.discard(id(graph))
            raise

    @functools.wraps(real_end)
    def end(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return real_end(graph, *args, **kwargs)
        finally:
            device.captures.discard(id(graph))

    graph_class.capture_begin = begin
    setattr(graph_class, end_name, end)


def watch_replays(recorder: Recorder) -> None:
    """The kernels in a CUDA graph cannot be told apart, but the replay can be named."""
    operator = Operator("torch.cuda.CUDAGraph.replay", "graph", [], lambda: None)
    graph_class: Any = torch.cuda.CUDAGraph
    real_replay = graph_class.replay

    @functools.wraps(real_replay)
    def replay(graph: Any, /, *args: Any, **kwargs: Any) -> Any:
        return recorder.run(Call(operator, (), {}, sys._getframe(1)), real_replay, (graph, *args), kwargs)

    graph_class.replay = replay
