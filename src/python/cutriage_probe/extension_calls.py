"""Records a call to a compiled function, whose arguments may have no names and may be bare addresses."""

from __future__ import annotations

import json
import re
import weakref
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import torch

from cutriage_probe import inductor, parts, registrations
from cutriage_probe.extensions import Function
from cutriage_probe.operators import Operator, Recipe
from cutriage_probe.ownership import add_import
from cutriage_probe.parts import Part
from cutriage_probe.recorder import Call, Recorder
from cutriage_probe.values import Pointer, Unknown, has_memory
from cutriage_probe.variables import local_variables

# No allocation lies below the first. Above the second, a number is far more often an address than a size.
LOWEST_ADDRESS = 1 << 20
LIKELY_ADDRESSES = range(1 << 40, 1 << 57)
LONGEST_SEARCHED = 64


class Variable(NamedTuple):
    name: str
    tensor: Any


class ExtensionCalls:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._operators: weakref.WeakKeyDictionary[Function, Operator] = weakref.WeakKeyDictionary()

    def loaded(self, module: ModuleType) -> None:
        if not inductor.is_generated(module):
            registrations.note_new_operators(registrations.Module(_import_name(module), str(module.__file__)))

    def call(self, function: Function, caller: FrameType | None, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            call = self._describe(function, caller, args, kwargs) if self._recorder.is_awake else None
        except Exception as error:
            parts.lose(Part.EXTENSIONS, error)
            call = None
        if call is None:
            return function.__wrapped__(*args, **kwargs)
        return self._recorder.run(call, function.__wrapped__, args, kwargs)

    def _describe(self, function: Function, caller: FrameType | None, args: Any, kwargs: dict[str, Any]) -> Call:
        operator = self._operators.get(function)
        if operator is None:
            operator = self._operators[function] = _new_operator(function, caller)
        variables = _tensor_variables(caller) if caller is not None else []
        values = [_as_pointer(value, variables) for value in args]
        names = []
        for place, value in enumerate(values):
            declared = operator.parameters[place] if place < len(operator.parameters) else ""
            names.append(declared or _variable_name(value, variables) or f"arg{place}")
        keywords = {name: _as_pointer(value, variables) for name, value in kwargs.items()}
        return Call(operator, values, keywords, caller, f',"names":{json.dumps(names)}')


def _new_operator(function: Function, caller: FrameType | None) -> Operator:
    module = function.cutriage_module
    path = function.cutriage_path
    if inductor.is_generated(module):
        return inductor.operator_for(function, caller, "kernel", [])
    name = _import_name(module)

    def find_recipe() -> Recipe:
        recipe = Recipe("")
        recipe.callee = f"{add_import(recipe, name, str(module.__file__))}.{path}"
        return recipe

    return Operator(f"{name}.{path}", "extension", _parameters(function.__wrapped__), find_recipe)


def _import_name(module: ModuleType) -> str:
    return module.__spec__.name if module.__spec__ else module.__name__


def _parameters(function: Any) -> list[str]:
    """The names in the signature that pybind11 or Argument Clinic wrote. An unnamed one is empty."""
    signature = getattr(function, "__text_signature__", None)
    if signature is None:
        match = re.match(rf"{re.escape(function.__name__)}(\(.*\))", function.__doc__ or "")
        signature = match[1] if match else "()"
    inside = signature[1 : signature.rfind(")")]
    # Brackets in annotations and defaults hold commas of their own.
    while True:
        inside, count = re.subn(r"\[[^][]*\]|\([^()]*\)|<[^<>]*>", "", inside)
        if count == 0:
            break
    names = []
    for part in inside.split(","):
        name = re.split("[:=]", part)[0].strip()
        if name.isidentifier():
            names.append("" if re.fullmatch(r"arg\d*", name) else name)
    return names


def _tensor_variables(frame: FrameType) -> list[Variable]:
    """The caller's tensors, then those one step away, such as `self.weight`."""
    near = []
    further = []
    for name, value in local_variables(frame).items():
        if isinstance(value, torch.Tensor):
            near.append(Variable(name, value))
        elif type(value) in (list, tuple) and len(value) <= LONGEST_SEARCHED:
            further += [Variable("", item) for item in value]
        elif isinstance(value, torch.nn.Module):
            for members in (value._parameters, value._buffers, vars(value)):
                further += [Variable(member, item) for member, item in members.items()]
    return near + [variable for variable in further if isinstance(variable.tensor, torch.Tensor)]


def _as_pointer(value: Any, variables: list[Variable]) -> Any:
    if type(value) is not int or value < LOWEST_ADDRESS:
        return value
    tensors = [variable.tensor for variable in variables if has_memory(variable.tensor)]
    for tensor in tensors:
        if tensor.data_ptr() == value:
            return Pointer(tensor, 0)
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if 0 <= value - storage.data_ptr() < storage.nbytes():
            return Pointer(tensor, value - tensor.data_ptr())
    # In another process this address would crash anything, which would pass for a reproduction.
    return Unknown(f"address {value:#x}") if value in LIKELY_ADDRESSES else value


def _variable_name(value: Any, variables: list[Variable]) -> str | None:
    tensor = value.tensor if isinstance(value, Pointer) else value
    for variable in variables:
        if variable.tensor is tensor:
            return variable.name
    return None
