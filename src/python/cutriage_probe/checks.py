"""Compares indices and probabilities with their bounds before an operation runs, by the rules in profiles/index-rules.toml."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from cutriage_probe.device import on_cpu
from cutriage_probe.settings import Rule
from cutriage_probe.values import has_memory, is_backed

MASK_TYPES = (torch.bool, torch.uint8)


class Bounds(NamedTuple):
    lowest: int
    highest: float
    # What the message calls the limit: a size, or the end of a range.
    limit: int
    dimension: int = 0
    ignored: int | None = None


class BadValue(NamedTuple):
    # As `BadValue` in src/model/operation.rs has it.
    description: dict[str, object]
    tensor: Any
    # Where all of the bad values are, as if the tensor were flat, and the first of them.
    places: Any
    value: float


def find_bad_value(rules: list[Rule], arguments: dict[str, Any]) -> BadValue | None:
    for rule in rules:
        if rule.unless in arguments:
            continue
        bad_value = CHECKS[rule.check](rule, arguments)
        if bad_value is not None:
            return bad_value
    return None


def _check_index(rule: Rule, arguments: dict[str, Any]) -> BadValue | None:
    """Integers that choose along one dimension of another argument."""
    values = arguments.get(rule.values)
    indexed = arguments[rule.of]
    if not _is_readable(values) or not holds_integers(values):
        return None
    dimension = 0
    if isinstance(indexed, int):
        size = indexed
        if size < 0:
            return None
    elif rule.dimension == "all" or indexed.dim() == 0:
        size = indexed.numel()
    else:
        chosen = _dimension(rule, arguments, indexed.dim())
        if chosen is None:
            return None
        dimension = chosen
        size = indexed.shape[dimension]
    ignored = arguments.get(rule.ignore) if rule.ignore else None
    bounds = Bounds(-size if rule.negative else 0, size - 1, size, dimension, ignored)
    return _first_outside(rule, rule.values, values, bounds)


def _dimension(rule: Rule, arguments: dict[str, Any], dimensions: int) -> int | None:
    if rule.dimension == "classes":
        return 0 if dimensions == 1 else 1
    dimension = rule.dimension if isinstance(rule.dimension, int) else arguments[rule.dimension]
    # PyTorch itself gives a clear error for a dimension that does not exist.
    if dimension is None or not -dimensions <= dimension < dimensions:
        return None
    return int(dimension % dimensions)


def _check_subscripts(rule: Rule, arguments: dict[str, Any]) -> BadValue | None:
    """The list in `x[a, :, b]`: None skips a dimension, and a mask covers as many as it has."""
    indexed = arguments[rule.of]
    subscripts = arguments[rule.values]
    # Subscripts broadcast together, so with an empty one nothing is read.
    if any(subscript is not None and subscript.numel() == 0 for subscript in subscripts):
        return None
    dimension = 0
    for position, subscript in enumerate(subscripts):
        if subscript is not None and subscript.dtype in MASK_TYPES:
            dimension += subscript.dim()
            continue
        if _is_readable(subscript) and holds_integers(subscript) and dimension < indexed.dim():
            size = indexed.shape[dimension]
            bounds = Bounds(-size, size - 1, size, dimension)
            bad_value = _first_outside(rule, f"{rule.values}[{position}]", subscript, bounds)
            if bad_value is not None:
                return bad_value
        dimension += 1
    return None


def _check_probability(rule: Rule, arguments: dict[str, Any]) -> BadValue | None:
    values = arguments.get(rule.values)
    return _first_outside(rule, rule.values, values, Bounds(0, 1, 1)) if _holds_floats(values) else None


def _check_not_negative(rule: Rule, arguments: dict[str, Any]) -> BadValue | None:
    values = arguments.get(rule.values)
    return _first_outside(rule, rule.values, values, Bounds(0, math.inf, 0)) if _holds_floats(values) else None


def _check_weight(rule: Rule, arguments: dict[str, Any]) -> BadValue | None:
    values = arguments[rule.values]
    if not _holds_floats(values):
        return None
    return _first_outside(rule, rule.values, values, Bounds(0, torch.finfo(values.dtype).max, 0))


def _check_some_weight(rule: Rule, arguments: dict[str, Any]) -> BadValue | None:
    """Each row must have a weight above zero."""
    values = arguments[rule.values]
    if not _holds_floats(values):
        return None
    is_empty = on_cpu(values.amax(-1, keepdim=True)) == 0
    return _bad_value(rule, rule.values, values, is_empty.expand(values.shape), Bounds(0, math.inf, 0))


CHECKS = {
    "index": _check_index,
    "subscripts": _check_subscripts,
    "probability": _check_probability,
    "not-negative": _check_not_negative,
    "weight": _check_weight,
    "some-weight": _check_some_weight,
}


def _is_readable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and has_memory(value) and value.numel() > 0 and is_backed(value)


def _holds_floats(value: Any) -> bool:
    return _is_readable(value) and bool(value.is_floating_point())


def holds_integers(tensor: Any) -> bool:
    return tensor.dtype in (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _first_outside(rule: Rule, name: str, values: Any, bounds: Bounds) -> BadValue | None:
    # One reduction and one wait settle nearly every call. NaN fails both comparisons.
    lowest, highest = on_cpu(torch.stack(torch.aminmax(values))).tolist()
    if lowest >= bounds.lowest and highest <= bounds.highest:
        return None
    copy = on_cpu(values)
    if not copy.is_floating_point():
        # A limit may not fit in a narrow type.
        copy = copy.long()
    outside = ~((copy >= bounds.lowest) & (copy <= bounds.highest))
    if bounds.ignored is not None:
        outside &= copy != bounds.ignored
    return _bad_value(rule, name, values, outside, bounds)


def _bad_value(rule: Rule, name: str, values: Any, is_bad: Any, bounds: Bounds) -> BadValue | None:
    places = is_bad.reshape(-1).nonzero().view(-1)
    if len(places) == 0:
        return None
    index = position_of(int(places[0]), values.shape)
    value = on_cpu(values[tuple(index)]).item()
    position = f"{name}[{', '.join(map(str, index))}]" if index else name
    shown = _shortest(value, values.dtype)
    description = {
        "argument": name,
        "index": index,
        # JSON has no number for NaN or infinity.
        "value": shown if math.isfinite(value) else str(value),
        "limit": bounds.limit,
        "count": len(places),
        "on_gpu": values.is_cuda,
        "text": rule.says.format(value=shown, position=position, limit=bounds.limit, dimension=bounds.dimension),
    }
    return BadValue(description, values, places, value)


def _shortest(value: float, dtype: Any) -> float:
    """1.1 rather than 1.100000023841858, where both are the same value of this type."""
    if isinstance(value, float) and math.isfinite(value):
        for digits in range(1, 17):
            short = float(f"{value:.{digits}g}")
            if torch.tensor(short, dtype=dtype, device="cpu").item() == value:
                return short
    return value


def position_of(flat: int, shape: Any) -> list[int]:
    index = []
    for size in reversed(shape):
        flat, remainder = divmod(flat, size)
        index.append(remainder)
    return index[::-1]
