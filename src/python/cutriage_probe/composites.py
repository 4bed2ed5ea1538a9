"""Sees the custom operators that have one kernel for every case, as `m.def("schema", &function)` gives them.

PyTorch calls such a kernel composite, and runs it in autograd's place, before any dispatch mode has its turn.
So these are wrapped where `torch.ops` looks them up, which costs other operators nothing.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

import torch

from cutriage_probe import parts, registrations
from cutriage_probe.operators import Operator
from cutriage_probe.parts import Part
from cutriage_probe.recorder import Call, Recorder
from cutriage_probe.values import TRACING_TYPES, UNWRAPPED_TYPES

UNRECORDED_TYPES = TRACING_TYPES | UNWRAPPED_TYPES


class ThisThread(threading.local):
    # The name of the innermost composite operator that is running.
    running: str | None = None


_this_thread = ThisThread()
_names: set[str] = set()


class Composite:
    """Stands in for the function through which `torch.ops` calls the dispatcher."""

    def __init__(self, real: Any, operator: Operator, recorder: Recorder) -> None:
        self.__doc__ = real.__doc__
        self._real = real
        self._operator = operator
        self._recorder = recorder

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        outer = _this_thread.running
        # A mode or a tensor subclass passes the call on by making it again.
        is_passed_on = outer == self._operator.name
        if is_passed_on or any(type(value).__name__ in UNRECORDED_TYPES for value in (*args, *kwargs.values())):
            return self._real(*args, **kwargs)
        _this_thread.running = self._operator.name
        try:
            return self._recorder.run(Call(self._operator, args, kwargs, sys._getframe(1)), self._real, args, kwargs)
        finally:
            _this_thread.running = outer

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)


def is_watched(name: str) -> bool:
    return name in _names


def watch(recorder: Recorder) -> None:
    bindings: Any = torch._C
    real_find_packet = bindings._jit_get_operation
    real_find_overload = bindings._get_operation_overload

    def find_packet(name: str, *args: Any, **kwargs: Any) -> Any:
        """For `torch.ops.NAMESPACE.NAME`, which chooses an overload in each call."""
        found = real_find_packet(name, *args, **kwargs)
        try:
            function, overloads = found
            if function is not None and _is_composite(name, overloads):
                parameters = _parameters(name, overloads[0]) if len(overloads) == 1 else []
                found = (Composite(function, _operator(name, "", parameters), recorder), overloads)
                _names.add(name)
        except Exception as error:
            parts.lose(Part.COMPOSITES, error)
        return found

    def find_overload(name: str, overload: str, *args: Any, **kwargs: Any) -> Any:
        """For `torch.ops.NAMESPACE.NAME.OVERLOAD`."""
        found = real_find_overload(name, overload, *args, **kwargs)
        try:
            if found is not None and is_watched(name):
                operator = _operator(name, f".{overload or 'default'}", _parameters(name, overload))
                found = (Composite(found[0], operator, recorder), *found[1:])
        except Exception as error:
            parts.lose(Part.COMPOSITES, error)
        return found

    bindings._jit_get_operation = find_packet
    bindings._get_operation_overload = find_overload


def _is_composite(name: str, overloads: list[str]) -> bool:
    if not registrations.is_custom(name):
        return False
    bindings: Any = torch._C
    for overload in overloads:
        whole_name = f"{name}.{overload}" if overload else name
        # TorchScript has operators of its own, which the dispatcher does not know.
        is_known = bindings._dispatch_has_kernel(whole_name)
        if is_known and bindings._dispatch_has_kernel_for_dispatch_key(whole_name, "CompositeImplicitAutograd"):
            return True
    return False


def _parameters(name: str, overload: str) -> list[str]:
    return [parameter.name for parameter in torch._C._get_schema(name, overload).arguments]


def _operator(name: str, suffix: str, parameters: list[str]) -> Operator:
    callee = f"torch.ops.{name.replace('::', '.')}{suffix}"
    return Operator(name, "custom", parameters, lambda: registrations.recipe_for(name, callee))
