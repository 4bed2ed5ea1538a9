"""The path of an `nn.Module`, as `named_modules` gives it on the model that holds it.

Modules are found on the call stack. Forward hooks would change what torch.compile traces.
"""

from __future__ import annotations

import weakref
from types import FrameType
from typing import Any, NamedTuple

import torch

from cutriage_probe.variables import local_variables

# A wrapper's attribute is no part of the path that the user knows.
WRAPPERS = {"DistributedDataParallel", "DataParallel", "OptimizedModule", "DeepSpeedEngine", "FullyShardedDataParallel"}
WRAPPER_ATTRIBUTES = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


class Name(NamedTuple):
    # None for a module that belongs to no model, such as a loss that is made inside `forward`.
    path: str | None
    # Removes the entry when the module is freed, before another object can take its id.
    reference: object


_names: dict[int, Name] = {}


def path_of(calls: list[FrameType]) -> str | None:
    """The path of the innermost module that has one. `calls` are `Module._call_impl` frames, innermost first."""
    outermost = calls[-1].f_locals["self"]
    if id(outermost) not in _names:
        _learn(outermost, calls[-1])
    for call in calls:
        module = call.f_locals["self"]
        if id(module) not in _names:
            _learn(module, call)
        path = _names[id(module)].path
        if path is not None:
            return path
    return None


def _learn(module: Any, call: FrameType) -> None:
    # Any method counts, since a model is also entered through `generate` or `training_step`.
    holders = [holder for holder in _modules_on_stack(call) if holder is not module]
    for holder in reversed(holders):
        if any(member is module for member in holder.modules()):
            _name_members(holder)
            return
    if holders and not any(True for _ in module.children()):
        _remember(module, None)
    else:
        _name_members(module)


def _modules_on_stack(frame: FrameType | None) -> list[Any]:
    modules = []
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = local_variables(frame).get("self")
            if isinstance(owner, torch.nn.Module) and "_modules" in vars(owner):
                modules.append(owner)
        frame = frame.f_back
    return modules


def _name_members(model: Any) -> None:
    while type(model).__name__ in WRAPPERS and len(model._modules) == 1:
        _remember(model, "")
        [model] = model._modules.values()
    for path, member in model.named_modules():
        _remember(member, ".".join(part for part in path.split(".") if part not in WRAPPER_ATTRIBUTES))


def _remember(module: Any, path: str | None) -> None:
    key = id(module)
    names = _names
    names[key] = Name(path, weakref.ref(module, lambda _: names.pop(key, None)))
