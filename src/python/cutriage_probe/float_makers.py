"""Remembers which operation computed each floating-point tensor, for a value that is finite but out of range.

Keeping copies of these, as `lineage` does of integers, would double the job's memory. A storage keeps only its maker
and its sum, which shows when something else has written to it since.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from cutriage_probe.effects import Execution, Maker, is_measured, is_whole_storage, tensors_in, total_of, whole_storage
from cutriage_probe.lineage import COPYING, MOVING

STAMP = "_cutriage_stamp"


class Stamp(NamedTuple):
    maker: Maker
    total: float


def after(execution: Execution, tensor: Any, total: float) -> None:
    if not is_whole_storage(tensor):
        return
    name = execution.effects.name
    stamp: Stamp | None = Stamp(execution.maker, total)
    if name in COPYING or name in MOVING:
        # A copy has its original's maker. Where the sums differ it took only a part, or several tensors.
        stamps = [_stamp_of(each) for each in tensors_in(list(execution.inputs().values())) if is_measured(each)]
        stamp = next((each for each in stamps if each is not None and _is_close(each.total, total)), None)
    setattr(tensor.untyped_storage(), STAMP, stamp)


def maker_of(tensor: Any) -> Maker | None:
    stamp = _stamp_of(tensor) if is_measured(tensor) else None
    if stamp is not None and _is_close(stamp.total, total_of(whole_storage(tensor))):
        return stamp.maker
    return None


def _stamp_of(tensor: Any) -> Stamp | None:
    return getattr(tensor.untyped_storage(), STAMP, None)


def _is_close(one: float, other: float) -> bool:
    """The same elements may be added up in another order."""
    return math.isclose(one, other, rel_tol=1e-6)
