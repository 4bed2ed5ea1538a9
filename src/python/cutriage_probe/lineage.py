"""Remembers which operation wrote each integer tensor, and from which others. `tracing` reads this after a failure.

The latest write hangs on the tensor's storage, so it is freed with it and no reused address can mislead. Each write
keeps a copy of its values on the CPU. That shows when something out of the probe's sight has changed them since.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch

from cutriage_probe.batches import Field
from cutriage_probe.checks import holds_integers
from cutriage_probe.device import on_cpu
from cutriage_probe.effects import Execution, Maker, can_read, is_whole_storage, tensors_in

LATEST_WRITE = "_cutriage_write"
MOST_ELEMENTS = 1 << 24
# A history is cut at this many writes, since a counter's would grow for ever.
LONGEST_HISTORY = 2048
# Past this, the oldest writes are forgotten. A job may keep thousands of results, each with its history.
MOST_BYTES = 1 << 30

# Each element of their result is that of an argument at the same position, or else a constant.
COPYING = {"to_copy", "to", "type_as", "copy", "clone", "contiguous", "pin_memory", "fill", "where", "masked_fill"}
# These rearrange the elements of the listed parameters. The last four copy only under inference_mode.
MOVING = {
    "cat": ["tensors"],
    "concat": ["tensors"],
    "stack": ["tensors"],
    "pad_sequence": ["sequences"],
    "constant_pad_nd": ["self"],
    "pad": ["self"],
    "flip": ["self"],
    "roll": ["self"],
    "repeat": ["self"],
    "index": ["self"],
    "index_select": ["self"],
    "masked_select": ["self"],
    "gather": ["self"],
    "index_put": ["self", "values"],
    "index_copy": ["self", "source"],
    "masked_scatter": ["self", "source"],
    "scatter": ["self", "src"],
    "take": ["self"],
    "embedding": ["weight"],
    "upsample_nearest2d": ["self"],
    "upsample_nearest3d": ["self"],
    "reshape": ["self"],
    "flatten": ["self"],
    "tile": ["self"],
    "repeat_interleave": ["self"],
}
# Their second result says where each element of the first was.
SORTING = {"sort", "topk"}
# Their first result only picks among its argument's values, by a way that is not followed. They made none of them.
PICKING = {"unique", "unique2", "unique_dim", "unique_consecutive", "max", "min", "amax", "amin", "median", "mode"}


class Region(NamedTuple):
    """The elements of a storage that a tensor has."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Operand(NamedTuple):
    """A tensor as an operation found it."""

    write: Write | None
    region: Region
    holds_integers: bool
    # Flat. None where the tensor is only moved, since its own write then has them.
    values: Any


class Write:
    """Values that came into a region of a storage, from an operation or as the field of a batch."""

    def __init__(self, tensor: Any, values: Any, source: Maker | Field) -> None:
        self.region = region_of(tensor)
        self.values = values
        # None once it is forgotten.
        self.source: Maker | Field | None = source
        self.name = ""
        self.is_from_a_batch = isinstance(source, Field)
        # For an operation that works element by element.
        self.operands: list[Operand] = []
        # For one that moves elements: its arguments, with an Operand for each tensor that it takes them from.
        self.overload: Any = None
        self.arguments: dict[str, Any] = {}
        # What the rest of the storage holds.
        self.earlier: Write | None = None
        self.length_of_history = 1

    def size_in_bytes(self) -> int:
        held = [self.values, *(operand.values for operand in self.operands), *self.arguments.values()]
        if isinstance(self.source, Field):
            held += self.source.batch.contents.values()
        return sum(tensor.nbytes for tensor in tensors_in(held))

    def forget(self) -> None:
        self.source = self.values = self.earlier = None
        self.operands = []
        self.arguments = {}


class Budget:
    """Counts the bytes of the writes that are alive."""

    def __init__(self) -> None:
        self._bytes = 0
        # Oldest first.
        self._sizes: dict[weakref.ref[Write], int] = {}

    def add(self, write: Write) -> None:
        size = self._sizes[weakref.ref(write, self._remove)] = write.size_in_bytes()
        self._bytes += size
        while self._bytes > MOST_BYTES and self._sizes:
            oldest = next(iter(self._sizes))
            forgotten = oldest()
            self._remove(oldest)
            if forgotten is not None:
                forgotten.forget()

    def _remove(self, reference: weakref.ref[Write]) -> None:
        self._bytes -= self._sizes.pop(reference, 0)


_budget = Budget()


class Inputs(NamedTuple):
    operands: list[Operand]
    # Only for an operation that moves elements.
    arguments: dict[str, Any] | None = None


def region_of(tensor: Any) -> Region:
    return Region(tensor.storage_offset(), tuple(tensor.shape), tensor.stride())


def latest_write(tensor: Any) -> Write | None:
    return getattr(tensor.untyped_storage(), LATEST_WRITE, None)


def copy_of(tensor: Any) -> Any:
    """The tensor's values on the CPU, or None if they cannot be had or are too many."""
    if not can_read(tensor) or tensor.numel() > MOST_ELEMENTS:
        return None
    return on_cpu(tensor.detach()).clone(memory_format=torch.contiguous_format)


def add_field(tensor: Any, field: Field) -> None:
    if field.values is not None:
        _store(tensor, Write(tensor, field.values.view(-1), field), [])


def before(execution: Execution) -> Inputs | None:
    """The inputs of an operation that is about to write over them."""
    if execution.effects.overload is None:
        return Inputs([_operand(tensor, holds_integers(tensor)) for tensor in execution.arguments.values()])
    written = execution.written()
    if any(_is_followed(execution, tensor) for tensor in tensors_in(list(written.values()))):
        return _inputs(execution)
    return None


def after(execution: Execution, inputs: Inputs | None, written: list[Any], new: list[Any]) -> None:
    if execution.effects.overload is None and inputs is not None:
        _after_a_foreign_kernel(execution, inputs.operands, new)
        return
    results = written + new
    if execution.effects.name in SORTING and len(results) == 2:
        after(_as_gather(execution, results[1]), None, [], results[:1])
    if execution.effects.name in SORTING or execution.effects.name in PICKING:
        results = results[1:]
    for tensor in results:
        if _is_followed(execution, tensor):
            inputs = inputs or _inputs(execution)
            _add_write(execution, tensor, inputs)


def _as_gather(sort: Execution, order: Any) -> Execution:
    effects = sort.effects._replace(name="gather", overload=torch.ops.aten.gather.default)
    arguments = {"self": sort.arguments["self"], "dim": sort.arguments.get("dim", -1), "index": order}
    return Execution(effects, sort.maker, arguments)


def _after_a_foreign_kernel(execution: Execution, operands: list[Operand], new: list[Any]) -> None:
    """A tensor that has a newer write got it from an operator which the kernel called."""
    for tensor, operand in zip(execution.arguments.values(), operands):
        if operand.values is not None and latest_write(tensor) is operand.write:
            values = copy_of(tensor)
            if values is not None and not torch.equal(values.view(-1), operand.values):
                _add_write(execution, tensor, Inputs([]))
    for tensor in new:
        if holds_integers(tensor) and latest_write(tensor) is None:
            _add_write(execution, tensor, Inputs([]))


def _is_followed(execution: Execution, output: Any) -> bool:
    """Floating-point values are followed only while they are a batch's own, as soft labels are."""
    if holds_integers(output):
        return True
    name = execution.effects.name
    if not output.is_floating_point() or not (name in COPYING or name in MOVING):
        return False
    inputs = execution.inputs()
    sources = tensors_in([inputs.get(parameter) for parameter in MOVING.get(name, inputs)])
    writes = [latest_write(tensor) for tensor in sources if can_read(tensor)]
    return any(write is not None and write.is_from_a_batch for write in writes)


def _inputs(execution: Execution) -> Inputs:
    effects = execution.effects
    if effects.name in MOVING and _only_moves(execution):
        return _moved_inputs(execution)
    if effects.is_by_place or not (effects.name in COPYING or torch.Tag.pointwise in effects.overload.tags):
        return Inputs([])
    operands = []
    for tensor in tensors_in(list(execution.inputs().values())):
        if can_read(tensor) and (holds_integers(tensor) or latest_write(tensor) is not None):
            operands.append(_operand(tensor, True))
    return Inputs(operands)


def _only_moves(execution: Execution) -> bool:
    arguments = execution.arguments
    # With these arguments an operator adds up. With only its repeats, repeat_interleave counts.
    is_adding = arguments.get("accumulate") or arguments.get("reduce")
    return not is_adding and MOVING[execution.effects.name][0] in arguments


def _moved_inputs(execution: Execution) -> Inputs:
    operands: list[Operand] = []

    def keep(value: Any, is_moved: bool) -> Any:
        if isinstance(value, (list, tuple)):
            return [keep(item, is_moved) for item in value]
        if not isinstance(value, torch.Tensor):
            return value
        if not is_moved:
            return copy_of(value) if value.numel() else torch.empty_like(value, device="cpu")
        operands.append(_operand(value, False))
        return operands[-1]

    moved = MOVING[execution.effects.name]
    arguments = {name: keep(value, name in moved) for name, value in execution.arguments.items()}
    return Inputs(operands, arguments)


def _operand(tensor: Any, needs_values: bool) -> Operand:
    if not can_read(tensor):
        return Operand(None, Region(0, tuple(tensor.shape), (0,) * tensor.dim()), False, None)
    values = copy_of(tensor) if needs_values else None
    flat = None if values is None else values.view(-1)
    return Operand(latest_write(tensor), region_of(tensor), holds_integers(tensor), flat)


def _add_write(execution: Execution, tensor: Any, inputs: Inputs) -> None:
    values = copy_of(tensor)
    if values is None:
        return
    write = Write(tensor, values.view(-1), execution.maker)
    write.name = execution.effects.name
    if inputs.arguments is None:
        write.operands = inputs.operands
    else:
        write.overload = execution.effects.overload
        write.arguments = inputs.arguments
    _store(tensor, write, [operand.write for operand in inputs.operands if operand.write is not None])


def _store(tensor: Any, write: Write, sources: list[Write]) -> None:
    write.is_from_a_batch |= any(source.is_from_a_batch for source in sources)
    write.length_of_history += max((source.length_of_history for source in sources), default=0)
    earlier = None if is_whole_storage(tensor) else latest_write(tensor)
    if earlier is not None and earlier.length_of_history < LONGEST_HISTORY:
        write.earlier = earlier
        write.length_of_history = max(write.length_of_history, earlier.length_of_history + 1)
    # Without its sources, a write would be blamed for what it was only handed.
    setattr(tensor.untyped_storage(), LATEST_WRITE, write if write.length_of_history <= LONGEST_HISTORY else None)
    _budget.add(write)
