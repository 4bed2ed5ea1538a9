"""Sees every ATen and custom operator, through a dispatch mode."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from cutriage_probe import composites, parts, registrations
from cutriage_probe.operators import Operator, Recipe
from cutriage_probe.parts import Part
from cutriage_probe.recorder import Call, Recorder
from cutriage_probe.settings import Rule
from cutriage_probe.values import TRACING_TYPES, UNWRAPPED_TYPES

# These launch no kernel.
SILENT_NAMESPACES = {"prim", "profiler"}
# Waiting for one of these could deadlock the ranks.
COLLECTIVE_NAMESPACES = {"c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd", "symm_mem"}


class ProbeMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    supports_higher_order_operators = True

    def __init__(self, recorder: Recorder, rules: list[Rule]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder
        self._rules = rules
        # By the compiled function behind each overload, since an overload itself hashes in Python.
        self._operators: dict[Any, Operator | None] = {}
        # All are looked up now, so that a mode which could not be taken off again is never put on.
        self._push = torch._C._push_on_torch_dispatch_stack
        self._pop = torch._C._pop_torch_dispatch_stack
        self._depth = torch._C._len_torch_dispatch_stack
        self._mode_at = torch._C._get_dispatch_stack_at

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, a mode turns torch.compile off."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's own way to skip our frames imports Dynamo, which takes seconds. See compiler.py."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A plain overload only passes the call on, through one more Python frame.
        function = func._op if type(func) is OpOverload else func
        try:
            operator = self._operators[function]
        except KeyError:
            operator = self._operators[function] = self._learn(func)
        if operator is None:
            return func(*args, **kwargs)
        for kind in types:
            if kind.__name__ in UNWRAPPED_TYPES:
                return NotImplemented
            if kind.__name__ in TRACING_TYPES:
                return func(*args, **kwargs)
        try:
            caller = sys._getframe(1)
        except ValueError:
            # A GPU's backward thread has no Python frames.
            caller = None
        return self._recorder.run(Call(operator, args, kwargs, caller), function, args, kwargs)

    def enter_thread(self) -> None:
        # `__enter__` would also set flags that all threads share, and that turn off torch.compile before 2.9.
        self._push(self)

    def leave_thread(self) -> None:
        if self.is_on_top():
            self._pop(None)

    def is_on_top(self) -> bool:
        depth = self._depth()
        return bool(depth > 0 and self._mode_at(depth - 1) is self)

    def _learn(self, func: Any) -> Operator | None:
        try:
            return self._describe(func)
        except Exception as error:
            parts.lose(Part.OPERATORS, error)
            return None

    def _describe(self, func: Any) -> Operator | None:
        # A higher-order operator, such as `cond`, has no schema and only calls others.
        if not isinstance(func, OpOverload) or func.namespace in SILENT_NAMESPACES:
            return None
        name = func._schema.name
        if composites.is_watched(name):
            return None
        callee = f"torch.ops.{func}"
        is_custom = registrations.is_custom(name)
        parameters = func._schema.arguments
        return Operator(
            name=name,
            kind="custom" if is_custom else "builtin",
            parameters=[parameter.name for parameter in parameters],
            find_recipe=lambda: registrations.recipe_for(name, callee) if is_custom else Recipe(callee),
            rules=[rule for rule in self._rules if name in rule.operators],
            defaults={each.name: each.default_value for each in parameters if each.has_default_value()},
            waits_for_device=not func.is_view and func.namespace not in COLLECTIVE_NAMESPACES,
            is_collective=func.namespace in COLLECTIVE_NAMESPACES,
            overload=func,
        )
