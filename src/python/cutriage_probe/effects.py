"""What one call of an operator reads and writes, for following values from one tensor to the next."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from cutriage_probe import device
from cutriage_probe.operators import Operator
from cutriage_probe.values import has_memory, is_backed

# The operators are named here without `aten::`, and without the underscores of their in-place and foreach forms.
# These leave their result as the allocator gave it, so there is nothing to read.
UNWRITTEN = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# In place, these do not read the tensor that they write.
OVERWRITING = {"copy", "fill", "zero", "normal", "uniform", "random", "bernoulli", "exponential"}
# This is how a tensor that was made from a list or from NumPy first shows itself.
FROM_PYTHON = "lift_fresh"
# Batch normalization updates these, though its schema does not say so.
UNDECLARED_WRITES = ("running_mean", "running_var")
MEASURED_TYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


class Effects(NamedTuple):
    """What is the same in every call of an operator."""

    name: str
    # None for a kernel that is not PyTorch's own, which may write any of its arguments.
    overload: Any
    # The parameters that it writes, and those of them that it does not read first.
    written: list[str]
    overwritten: list[str]
    # It treats the tensors at each place of its lists apart from the others, as an optimizer's kernels do.
    is_by_place: bool


def effects_of(operator: Operator) -> Effects | None:
    """None for an operator that gives no tensor new values."""
    if operator.is_collective or operator.kind == "graph":
        return None
    overload = operator.overload
    if operator.kind != "builtin":
        return Effects(operator.name, None, [], [], False)
    whole_name = operator.name.partition("::")[2]
    name = whole_name.replace("_foreach_", "").strip("_")
    if name in UNWRITTEN or torch.Tag.inplace_view in overload.tags:
        return None
    written = [each for each in overload._schema.arguments if each.alias_info and each.alias_info.is_write]
    if name.endswith("batch_norm"):
        written += [each for each in overload._schema.arguments if each.name in UNDECLARED_WRITES]
    return Effects(
        name,
        overload,
        written=[each.name for each in written],
        overwritten=[each.name for each in written if each.kwarg_only or name in OVERWRITING],
        is_by_place=whole_name.startswith(("_foreach_", "_fused_", "_amp_foreach_")),
    )


class Maker(NamedTuple):
    """A call as the record has it, and the number of optimizer steps that had finished before it."""

    entry: str
    step: int


class Execution(NamedTuple):
    """One call, while it runs."""

    effects: Effects
    maker: Maker
    # By parameter. A foreign kernel's are its tensors, under numbers.
    arguments: dict[str, Any]

    def inputs(self) -> dict[str, Any]:
        return {name: value for name, value in self.arguments.items() if name not in self.effects.overwritten}

    def written(self) -> dict[str, Any]:
        if self.effects.overload is None:
            return self.arguments
        return {name: self.arguments.get(name) for name in self.effects.written}


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def can_read(tensor: Any) -> bool:
    """Whether the probe can look at the tensor's values without harming the job."""
    if not has_memory(tensor) or tensor.numel() == 0 or tensor._is_zerotensor() or not is_backed(tensor):
        return False
    return bool(tensor.is_cpu or (tensor.is_cuda and not device.is_capturing()))


def is_whole_storage(tensor: Any) -> bool:
    return bool(tensor.numel() * tensor.element_size() >= tensor.untyped_storage().nbytes())


def whole_storage(tensor: Any) -> Any:
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.element_size()], [1], 0)


def is_measured(tensor: Any) -> bool:
    return tensor.dtype in MEASURED_TYPES and can_read(tensor)


def total_of(tensor: Any) -> float:
    """One reduction, which tells whether a tensor is finite and whether it has changed."""
    return float(device.on_cpu(tensor.sum()).item())
