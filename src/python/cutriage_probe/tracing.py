"""Follows bad values back through their lineage, element by element, to a batch or to the operation that made them.

Nothing is searched for by value, since an innocent element can hold the same number. A value only confirms each step.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from cutriage_probe import lineage
from cutriage_probe.batches import Elements, Field
from cutriage_probe.effects import FROM_PYTHON, Maker
from cutriage_probe.lineage import Operand, Region, Write

NOWHERE = -1
# Finding where an operation took its elements from needs a word for each element that it was given.
MOST_MOVED_ELEMENTS = 1 << 28


class Trace(NamedTuple):
    """Both are known where an operation computed the value from a batch's. Neither is where the lineage breaks off."""

    maker: Maker | None = None
    elements: Elements | None = None


class Cursor(NamedTuple):
    """Some bad elements of one storage. The first leads, and those that came by another way are dropped."""

    write: Write | None
    offsets: Any
    value: float


def trace(tensor: Any, places: Any, value: float) -> Trace:
    """`places` count the tensor's elements as if it were flat, and the first holds `value`."""
    cursor: Cursor | None = Cursor(lineage.latest_write(tensor), _offsets(lineage.region_of(tensor), places), value)
    maker = None
    latest = None
    while cursor is not None and cursor.write is not None:
        write = cursor.write
        if write.source is None:
            break
        places = _places(write.region, cursor.offsets)
        if places[0] == NOWHERE:
            cursor = cursor._replace(write=write.earlier)
            continue
        places = places[places != NOWHERE]
        if not _is_same(write.values[places[0]].item(), cursor.value):
            break
        if isinstance(write.source, Field):
            return Trace(maker, Elements(write.source, places))
        if write.name == FROM_PYTHON and not write.region.shape and latest is not None:
            # This is the number in `tokens[3] = 300`.
            return Trace(maker or latest)
        latest = write.source
        cursor, is_made_here = _step_back(write, places, cursor.value)
        if is_made_here:
            maker = maker or write.source
    return Trace(maker)


def _step_back(write: Write, places: Any, value: float) -> tuple[Cursor | None, bool]:
    """Where the elements were before this write, and whether the write is what gave them their value."""
    if write.overload is not None:
        return _step_back_through_a_move(write, places, value)
    cursors = [_at_the_same_position(operand, write.region, places) for operand in write.operands]
    for cursor in cursors:
        if cursor is None or _is_same(cursor.value, value):
            return cursor, False
    for cursor in cursors:
        if cursor is not None and cursor.write is not None and cursor.write.is_from_a_batch:
            return cursor, True
    return None, True


def _at_the_same_position(operand: Operand, result: Region, places: Any) -> Cursor | None:
    if operand.values is None:
        return None
    shape = operand.region.shape
    numbered = torch.arange(math.prod(shape)).view(shape[-len(result.shape) :] if result.shape else ())
    own_places = numbered.expand(result.shape).reshape(-1)[places]
    return Cursor(operand.write, _offsets(operand.region, own_places), operand.values[own_places[0]].item())


def _step_back_through_a_move(write: Write, places: Any, value: float) -> tuple[Cursor | None, bool]:
    """Runs the operator again, on tensors in which every element holds its own number."""
    starts: list[tuple[int, Operand]] = []
    count = 0
    # Resizing an image takes no integers.
    dtype = torch.float64 if write.name.startswith("upsample") else torch.int64

    def numbered(argument: Any) -> Any:
        nonlocal count
        if isinstance(argument, Operand):
            starts.append((count, argument))
            count += math.prod(argument.region.shape)
            if count > MOST_MOVED_ELEMENTS:
                raise OverflowError
            return torch.arange(starts[-1][0], count, dtype=dtype).view(argument.region.shape)
        return [numbered(item) for item in argument] if isinstance(argument, list) else argument

    try:
        arguments = {name: numbered(argument) for name, argument in write.arguments.items()}
        for parameter in write.overload._schema.arguments:
            if parameter.name in ("value", "padding_value") and arguments.get("mode", "constant") == "constant":
                arguments[parameter.name] = NOWHERE
        numbers = write.overload(**arguments).reshape(-1)[places].long()
    except (OverflowError, RuntimeError, IndexError):
        return None, False
    for start, operand in reversed(starts):
        if numbers[0] >= start:
            own = numbers[(numbers >= start) & (numbers < start + math.prod(operand.region.shape))]
            return Cursor(operand.write, _offsets(operand.region, own - start), value), False
    # It is the padding.
    return None, True


def _offsets(region: Region, places: Any) -> Any:
    """From places in a tensor to offsets in its storage."""
    offsets = torch.full_like(places, region.start)
    for size, stride in zip(reversed(region.shape), reversed(region.strides)):
        offsets = offsets + places % size * stride
        places = places // size
    return offsets


def _places(region: Region, offsets: Any) -> Any:
    """The other way round. An offset that the region does not have is NOWHERE."""
    known, places = _offsets(region, torch.arange(math.prod(region.shape))).sort()
    at = torch.searchsorted(known, offsets).clamp(max=len(known) - 1)
    return places[at].masked_fill(known[at] != offsets, NOWHERE)


def _is_same(one: float, other: float) -> bool:
    """A copy into another floating-point type may round."""
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=0.01) or (math.isnan(one) and math.isnan(other))
    return one == other
