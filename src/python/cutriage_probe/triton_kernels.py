"""Records each launch of a Triton kernel, compiled or interpreted."""

from __future__ import annotations

import functools
import inspect
import json
import sys
from types import CodeType, FrameType
from typing import Any, Callable

from cutriage_probe import excerpts, parts
from cutriage_probe.operators import Operator, Recipe
from cutriage_probe.ownership import MAIN_MODULES, add_import
from cutriage_probe.parts import Part
from cutriage_probe.recorder import Call, Recorder
from cutriage_probe.values import Source

# Autotuners and heuristics each add a layer around a kernel.
MOST_LAYERS = 8

_operators: dict[CodeType, Operator] = {}


def watch(kernel_class: Any, recorder: Recorder) -> None:
    record_runs(kernel_class, recorder, Part.TRITON, _describe)


def record_runs(kernel_class: Any, recorder: Recorder, part: Part, describe: Callable[..., Call | None]) -> None:
    """`describe` gets the kernel, its caller's frame and the arguments of each `run`. None leaves that one out."""
    real_run = kernel_class.run

    @functools.wraps(real_run)
    def run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            call = describe(kernel, sys._getframe(1), args, kwargs)
        except Exception as error:
            parts.lose(part, error)
            call = None
        if call is None:
            return real_run(kernel, *args, **kwargs)
        return recorder.run(call, real_run, (kernel, *args), kwargs)

    kernel_class.run = run


def _describe(kernel: Any, caller: FrameType, args: Any, kwargs: dict[str, Any]) -> Call | None:
    if kwargs.get("warmup"):
        return None
    function = kernel.fn
    operator = _operators.get(function.__code__)
    if operator is None:
        parameters = list(inspect.signature(function).parameters)
        operator = Operator(function.__name__, "triton", parameters, lambda: _recipe(kernel))
        _operators[function.__code__] = operator
    keywords = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
    grid = kwargs["grid"]
    if callable(grid):
        signature = inspect.signature(function)
        known = {name: value for name, value in keywords.items() if name in signature.parameters}
        bound = signature.bind(*args, **known)
        bound.apply_defaults()
        grid = grid({**keywords, **bound.arguments})
    return Call(
        operator,
        [_spell(value) for value in args],
        {name: _spell(value) for name, value in keywords.items()},
        caller,
        f',"grid":{json.dumps([int(size) for size in grid])}',
    )


def _spell(value: Any) -> Any:
    kind = type(value)
    if kind.__module__.startswith("triton.") and kind.__name__ == "constexpr":
        return _spell(value.value)
    if kind.__module__.startswith("triton.") and kind.__name__ == "dtype":
        return Source(repr(value))
    return value


def _recipe(kernel: Any) -> Recipe:
    function = kernel.fn
    code = function.__code__
    recipe = Recipe(function.__name__, statements=["import triton"])
    if type(kernel).__name__ == "InterpretedFunction":
        recipe.variables["TRITON_INTERPRET"] = "1"
    is_top_level = function.__qualname__ == function.__name__
    if is_top_level and function.__module__ not in MAIN_MODULES:
        recipe.callee = f"{add_import(recipe, function.__module__, code.co_filename)}.{function.__name__}"
    else:
        excerpts.add_lines(recipe, code.co_filename, [code.co_firstlineno])
    # The record has the configuration that the autotuner chose, so the script goes past it.
    layer = function.__globals__.get(function.__name__) if is_top_level else kernel
    for _ in range(MOST_LAYERS):
        if layer is kernel or not hasattr(layer, "fn"):
            break
        layer = layer.fn
        recipe.callee += ".fn"
    return recipe
