"""Keeps torch.compile working as it would without the probe."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cutriage_probe.dispatch import ProbeMode
from cutriage_probe.parts import Part, attempt, attempt_after_import


def keep_working(mode: ProbeMode) -> None:
    attempt_after_import(Part.COMPILER, "torch._dynamo.trace_rules", _skip_our_frames)
    if not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        _pass_higher_order_operators()
    # This came with the guards that overlook a mode such as ours, which 2.9 does not have yet.
    if not hasattr(torch.utils._python_dispatch, "set_is_in_mode_without_ignore_compile_internals"):
        attempt_after_import(
            Part.COMPILER, "torch._dynamo.convert_frame", lambda module: _guard_under_the_mode(module, mode)
        )


def _skip_our_frames(trace_rules: Any) -> None:
    """Dynamo would otherwise compile the probe itself, wherever an operation runs between two graphs."""
    trace_rules.SKIP_DIRS.append(os.path.dirname(__file__) + os.sep)
    trace_rules._recompile_re()
    for name, module in list(sys.modules.items()):
        if name.startswith("cutriage_probe."):
            for member in vars(module).values():
                if isinstance(member, type) and member.__module__ == name and dataclasses.is_dataclass(member):
                    _claim_generated_code(vars(member)["__init__"])


def _claim_generated_code(function: Any) -> None:
    """Dynamo tells our frames by their file, and a dataclass's `__init__` has none."""
    function.__code__ = function.__code__.replace(co_filename=__file__)


def _pass_higher_order_operators() -> None:
    """Older versions raise on `cond` or `flex_attention` under a mode that has no rule for each of them."""
    operator_class: Any = torch._ops.HigherOrderOperator
    real_dispatch = operator_class.dispatch
    with_a_rule: set[Any] = set()

    def add_rule(operator: Any) -> None:
        operator.py_impl(ProbeMode)(lambda _mode, *args, **kwargs: operator(*args, **kwargs))

    def dispatch(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        if operator not in with_a_rule:
            with_a_rule.add(operator)
            attempt(Part.COMPILER, lambda: add_rule(operator))
        return real_dispatch(operator, *args, **kwargs)

    operator_class.dispatch = dispatch


def _guard_under_the_mode(convert_frame: Any, mode: ProbeMode) -> None:
    """Older versions build guards with all modes off. Those guards fail under ours, so each call would recompile."""
    real_disable = convert_frame._disable_current_modes
    real_init = convert_frame.CheckFunctionManager.__init__
    compiling = threading.local()

    @contextlib.contextmanager
    def disable_current_modes() -> Iterator[None]:
        compiling.had_mode = mode.is_on_top()
        with real_disable():
            yield

    def init(manager: Any, /, *args: Any, **kwargs: Any) -> None:
        needs_mode = getattr(compiling, "had_mode", False) and not mode.is_on_top()
        if needs_mode:
            mode.enter_thread()
        try:
            real_init(manager, *args, **kwargs)
        finally:
            if needs_mode:
                mode.leave_thread()

    convert_frame._disable_current_modes = disable_current_modes
    convert_frame.CheckFunctionManager.__init__ = init
