"""Finds the operation in which a NaN or an infinity was born.

Healthy jobs are full of them: masks, top-k, and the gradients that GradScaler throws away. So a birth is no alarm. It
only taints its storage, the taint passes to each result that is not finite either, and a failure asks for its own.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from cutriage_probe.batches import Elements, Field
from cutriage_probe.device import on_cpu
from cutriage_probe.effects import (
    FROM_PYTHON,
    Execution,
    Maker,
    can_read,
    is_measured,
    is_whole_storage,
    tensors_in,
    total_of,
    whole_storage,
)
from cutriage_probe.lineage import COPYING

TAINT = "_cutriage_taint"
# For each operator that is infinite at zero: the parameter that would hold the zero.
DIVIDING = {"div": "other", "addcdiv": "tensor2", "reciprocal": "self", "rsqrt": "self", "pow": "self"}
LOGARITHMS = {"log", "log2", "log10"}
# These have other poles, so their infinity shows no overflow.
WITH_POLES = {"log1p", "logit", "atanh", "erfinv", "lgamma", "digamma", "xlogy", "special_ndtri"}


class Kind(enum.IntEnum):
    """The worst that a tensor holds. A mask has only the second."""

    FINITE = 0
    MINUS_INFINITY = 1
    INFINITY = 2
    NAN = 3


class Cause(enum.Enum):
    """As `OriginCause` in src/model/operation.rs has them."""

    OVERFLOW = "overflow"
    HALF_OVERFLOW = "half-overflow"
    DIVISION_BY_ZERO = "division-by-zero"
    LOG_OF_ZERO = "log-of-zero"
    MASKED_ROW = "masked-row"
    MASK_ARITHMETIC = "mask-arithmetic"
    CONSTANT = "constant"
    DATA = "data"
    # The maker only found it in an argument.
    UNSEEN = "unseen"


@dataclass
class Birth:
    kind: Kind
    cause: Cause | None
    maker: Maker | None = None
    elements: Elements | None = None
    # A batch's is the step that first computed with it, since trainers draw their batches early.
    step: int | None = None


class Taint(NamedTuple):
    kind: Kind
    birth: Birth
    # Where a value that was born infinite turned into NaN.
    became_nan: Maker | None = None


def kind_of(tensor: Any, total: float | None = None) -> Kind:
    # The sum settles nearly every tensor, but may itself overflow.
    if math.isfinite(total_of(tensor) if total is None else total):
        return Kind.FINITE
    lowest, highest = on_cpu(torch.stack(torch.aminmax(tensor))).tolist()
    return max(_kind_of_number(lowest), _kind_of_number(highest))


def _kind_of_number(number: float) -> Kind:
    if math.isfinite(number):
        return Kind.FINITE
    if math.isnan(number):
        return Kind.NAN
    return Kind.INFINITY if number > 0 else Kind.MINUS_INFINITY


def stored_taint(tensor: Any) -> Taint | None:
    return getattr(tensor.untyped_storage(), TAINT, None)


def add_field(tensor: Any, field: Field) -> None:
    if not is_measured(tensor):
        return
    kind = kind_of(tensor)
    if kind is not Kind.FINITE:
        places = (~on_cpu(tensor).isfinite()).reshape(-1).nonzero().view(-1)
        setattr(tensor.untyped_storage(), TAINT, Taint(kind, Birth(kind, Cause.DATA, None, Elements(field, places))))


def before(execution: Execution) -> dict[int, Taint | None]:
    """The taint of each input that the operation may write over, by the tensor's id."""
    read = execution.inputs()
    updated = tensors_in([value for name, value in execution.written().items() if name in read])
    return {id(tensor): _taint_now(tensor, execution) for tensor in updated}


def after(execution: Execution, taints: dict[int, Taint | None], tensor: Any, place: int, total: float) -> None:
    """For the output that has this place among the others, and this sum."""
    kind = kind_of(tensor, total)
    stored = stored_taint(tensor)
    if kind is Kind.FINITE:
        # A clean slice says nothing of the rest of its storage.
        if stored is not None and kind_of(whole_storage(tensor)) is Kind.FINITE:
            setattr(tensor.untyped_storage(), TAINT, None)
        return
    # A foreign operator's new result may have its taint already, from an operator inside.
    taint = taints.get(id(tensor), stored if execution.effects.overload is None else None)
    if taint is None or taint.kind is not kind:
        taint = _taint_of_result(execution, _inputs_for(execution, place), taints, tensor, kind)
    if stored is None or stored.kind <= kind or is_whole_storage(tensor):
        setattr(tensor.untyped_storage(), TAINT, taint)


def _taint_now(tensor: Any, reader: Execution) -> Taint | None:
    """A taint counts only for a tensor that bears it out."""
    kind = kind_of(tensor) if is_measured(tensor) else Kind.FINITE
    if kind is Kind.FINITE:
        return None
    stored = stored_taint(tensor)
    if stored is None or stored.kind < kind:
        return Taint(kind, Birth(kind, Cause.UNSEEN, reader.maker, step=reader.maker.step))
    return stored._replace(kind=kind)


def _taint_of_result(
    execution: Execution, inputs: dict[str, Any], taints: dict[int, Taint | None], result: Any, kind: Kind
) -> Taint:
    maker = execution.maker
    name = execution.effects.name

    def born(cause: Cause | None) -> Taint:
        return Taint(kind, Birth(kind, cause, maker, step=maker.step))

    if name == FROM_PYTHON:
        return born(Cause.DATA if kind is Kind.NAN else Cause.CONSTANT)
    parents = []
    for tensor in tensors_in(list(inputs.values())):
        if id(tensor) not in taints:
            taints[id(tensor)] = _taint_now(tensor, execution)
        parents.append(taints[id(tensor)])
    parent = max(filter(None, parents), key=_likelihood, default=None)
    constants = {_kind_of_number(value) for value in inputs.values() if isinstance(value, float)}
    if kind in constants and (parent is None or parent.kind is not kind):
        return born(Cause.CONSTANT)
    if parent is None and max(constants, default=Kind.FINITE) is not Kind.FINITE:
        return born(Cause.MASK_ARITHMETIC)
    if parent is None:
        return born(None if kind is Kind.NAN else _why_infinite(execution, inputs, result))
    if kind is Kind.NAN and parent.kind is Kind.MINUS_INFINITY and _has_a_masked_row(name, inputs):
        return born(Cause.MASKED_ROW)
    if kind > parent.kind and parent.birth.cause is Cause.CONSTANT:
        return born(Cause.MASK_ARITHMETIC)
    if parent.birth.step is None and name not in COPYING:
        parent.birth.step = maker.step
    turns_into_nan = kind is Kind.NAN and Kind.NAN not in (parent.kind, parent.birth.kind)
    return Taint(kind, parent.birth, maker if turns_into_nan else parent.became_nan)


def _likelihood(taint: Taint) -> tuple[Kind, bool, bool]:
    """Of several tainted inputs, the worst is the likeliest cause, and a mask the least likely."""
    return taint.kind, taint.birth.cause is not Cause.CONSTANT, taint.birth.cause is not Cause.UNSEEN


def _inputs_for(execution: Execution, place: int) -> dict[str, Any]:
    inputs = execution.inputs()
    if not execution.effects.is_by_place:
        return inputs
    lists = {name: value for name, value in inputs.items() if isinstance(value, (list, tuple)) and value}
    return {**inputs, **{name: value[place % len(value)] for name, value in lists.items()}}


def _why_infinite(execution: Execution, inputs: dict[str, Any], result: Any) -> Cause | None:
    """For a result whose inputs were all finite."""
    name = execution.effects.name
    if execution.effects.overload is None or name in WITH_POLES:
        return None
    if name in LOGARITHMS:
        return Cause.LOG_OF_ZERO
    if name in DIVIDING:
        divisor = inputs.get(DIVIDING[name])
        if divisor is result:
            # It was written over.
            return None
        if _is_zero_where_infinite(divisor, result):
            return Cause.DIVISION_BY_ZERO
    return Cause.HALF_OVERFLOW if result.dtype is torch.float16 else Cause.OVERFLOW


def _is_zero_where_infinite(divisor: Any, result: Any) -> bool:
    if not isinstance(divisor, torch.Tensor):
        return bool(divisor == 0)
    return can_read(divisor) and bool(((on_cpu(divisor) == 0) & on_cpu(result).isinf()).any())


def _has_a_masked_row(name: str, inputs: dict[str, Any]) -> bool:
    if not ("softmax" in name or "attention" in name) or "backward" in name:
        return False
    for tensor in tensors_in(list(inputs.values())):
        if is_measured(tensor) and on_cpu(tensor.amax(inputs.get("dim", -1)).min()).item() == -math.inf:
            return True
    return False
