"""Compares indices with their bounds before an operation runs, by the rules in profiles/index-rules.toml."""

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
    highest: int
    # What the message calls the limit: a size, or the end of a range.
    limit: int
    dimension: int = 0
    ignored: int | None = None


def find_bad_value(rules: list[Rule], arguments: dict[str, Any]) -> dict[str, object] | None:
    for rule in rules:
        bad_value = CHECKS[rule.check](rule, arguments)
        if bad_value is not None:
            return bad_value
    return None


def _check_index(rule: Rule, arguments: dict[str, Any]) -> dict[str, object] | None:
    """Integers that choose along one dimension of another argument."""
    values = arguments.get(rule.values)
    indexed = arguments[rule.of]
    if not _is_readable(values) or not _holds_integers(values):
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


def _check_subscripts(rule: Rule, arguments: dict[str, Any]) -> dict[str, object] | None:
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
        if _is_readable(subscript) and _holds_integers(subscript) and dimension < indexed.dim():
            size = indexed.shape[dimension]
            bounds = Bounds(-size, size - 1, size, dimension)
            bad_value = _first_outside(rule, f"{rule.values}[{position}]", subscript, bounds)
            if bad_value is not None:
                return bad_value
        dimension += 1
    return None


def _check_probability(rule: Rule, arguments: dict[str, Any]) -> dict[str, object] | None:
    values = arguments[rule.values]
    if not _is_readable(values) or not values.is_floating_point():
        return None
    return _first_outside(rule, rule.values, values, Bounds(0, 1, 1))


CHECKS = {"index": _check_index, "subscripts": _check_subscripts, "probability": _check_probability}


def _is_readable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and has_memory(value) and value.numel() > 0 and is_backed(value)


def _holds_integers(tensor: Any) -> bool:
    return tensor.dtype in (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _first_outside(rule: Rule, name: str, values: Any, bounds: Bounds) -> dict[str, object] | None:
    # One reduction and one wait settle nearly every call. NaN fails both comparisons.
    lowest, highest = on_cpu(torch.stack(torch.aminmax(values))).tolist()
    if lowest >= bounds.lowest and highest <= bounds.highest:
        return None
    is_on_gpu = values.is_cuda
    values = on_cpu(values)
    if not values.is_floating_point():
        # A limit may not fit in a narrow type.
        values = values.long()
    outside = ~((values >= bounds.lowest) & (values <= bounds.highest))
    if bounds.ignored is not None:
        outside &= values != bounds.ignored
    count = int(outside.sum())
    if count == 0:
        return None
    index = _position(int(outside.flatten().byte().argmax()), values.shape)
    value = values[tuple(index)].item()
    position = f"{name}[{', '.join(map(str, index))}]" if index else name
    shown = _shortest(value, values.dtype)
    return {
        "argument": name,
        "index": index,
        # JSON has no number for NaN or infinity.
        "value": shown if math.isfinite(value) else str(value),
        "limit": bounds.limit,
        "count": count,
        "on_gpu": is_on_gpu,
        "text": rule.says.format(value=shown, position=position, limit=bounds.limit, dimension=bounds.dimension),
    }


def _shortest(value: float, dtype: Any) -> float:
    """1.1 rather than 1.100000023841858, where both are the same value of this type."""
    if isinstance(value, float) and math.isfinite(value):
        for digits in range(1, 17):
            short = float(f"{value:.{digits}g}")
            if torch.tensor(short, dtype=dtype, device="cpu").item() == value:
                return short
    return value


def _position(flat: int, shape: Any) -> list[int]:
    index = []
    for size in reversed(shape):
        flat, remainder = divmod(flat, size)
        index.append(remainder)
    return index[::-1]
