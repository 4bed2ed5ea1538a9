"""Follows values through the job's operations, and says where a bad one came from.

`lineage` follows integers and a batch's fields, `births` follows NaN and infinity, and `float_makers` has the rest.
"""

from __future__ import annotations

import json
import math
import os
from types import FrameType
from typing import Any, NamedTuple

import torch

from cutriage_hook.steps import progress
from cutriage_probe import batches, births, float_makers, lineage, samples, tracing
from cutriage_probe.batches import Batch, Elements, Field
from cutriage_probe.checks import BadValue
from cutriage_probe.effects import FROM_PYTHON, Effects, Execution, Maker, effects_of, is_measured, tensors_in, total_of
from cutriage_probe.operators import Operator
from cutriage_probe.ownership import is_installed, is_users
from cutriage_probe.values import has_memory

# How many samples a process saves before it writes over the oldest.
MOST_SAMPLE_FILES = 64
# A job may keep its labels for long, and they must not keep a copy of their images alive.
MOST_KEPT_ELEMENTS = 1 << 18


class Followed(NamedTuple):
    """A call that has yet to run, with what it is about to write over."""

    execution: Execution
    inputs: lineage.Inputs | None
    taints: dict[int, births.Taint | None]


_effects: dict[int, Effects | None] = {}
_sample_files = 0


def add_batch(batch: Batch, given: Any) -> None:
    fields = []
    for path, part in batches.parts_of(given):
        if not isinstance(part, torch.Tensor):
            batch.contents[batches.name_of(path)] = part
        elif has_memory(part):
            field = Field(batch, path, tuple(part.shape), lineage.copy_of(part))
            fields.append((part, field))
            if field.values is not None and part.numel() <= MOST_KEPT_ELEMENTS:
                batch.contents[batches.name_of(path)] = field.values
    for tensor, field in fields:
        lineage.add_field(tensor, field)
        births.add_field(tensor, field)


def before(operator: Operator, args: Any, kwargs: dict[str, Any], tensors: list[Any], entry: str) -> Followed | None:
    if operator.number not in _effects:
        _effects[operator.number] = effects_of(operator)
    effects = _effects[operator.number]
    if effects is None:
        return None
    maker = Maker(entry, progress.steps)
    if effects.overload is None:
        execution = Execution(effects, maker, {str(at): each for at, each in enumerate(tensors) if has_memory(each)})
    else:
        execution = Execution(effects, maker, dict(zip(operator.parameters, args), **kwargs))
        if not effects.written:
            return Followed(execution, None, {})
    return Followed(execution, lineage.before(execution), births.before(execution))


def after(followed: Followed, tensors: list[Any], result: Any) -> None:
    execution = followed.execution
    written = [tensor for tensor in tensors_in(list(execution.written().values())) if has_memory(tensor)]
    # A view has its base's history. Under inference_mode, only the storage tells `reshape`'s view from its copy.
    given = set() if execution.effects.name == FROM_PYTHON else {id(tensor.untyped_storage()) for tensor in tensors}
    new = [each for each in tensors_in(result) if has_memory(each) and id(each.untyped_storage()) not in given]
    lineage.after(execution, followed.inputs, written, new)
    for place, tensor in enumerate(written + new):
        if is_measured(tensor):
            total = total_of(tensor)
            births.after(execution, followed.taints, tensor, place, total)
            # A foreign kernel may only have read its arguments.
            if execution.effects.overload is not None or place >= len(written):
                float_makers.after(execution, tensor, total)


def origin_of(bad: BadValue, caller: FrameType | None, folder: str) -> dict[str, object]:
    """As `RecordedOrigin` in src/ingest/probe/call.rs reads it."""
    origin: dict[str, object] = {"step": progress.steps, "failed_at_step": progress.steps, "caller": _own_line(caller)}
    maker, elements = tracing.trace(bad.tensor, bad.places, bad.value)
    taint = None if math.isfinite(bad.value) else births.stored_taint(bad.tensor)
    if taint is not None:
        birth = taint.birth
        maker = birth.maker
        # The lineage is the more exact, where the value was only copied on its way.
        elements = birth.elements and (elements or birth.elements)
        origin.update(
            cause=birth.cause and birth.cause.value,
            born_as={births.Kind.NAN: "nan", births.Kind.INFINITY: "inf"}.get(birth.kind, "-inf"),
            became_nan_in=_entry(taint.became_nan),
        )
        if birth.step is not None:
            origin["step"] = birth.step
    elif maker is None and elements is None and math.isfinite(bad.value):
        maker = float_makers.maker_of(bad.tensor)
    if maker is not None:
        origin.update(made_by=_entry(maker), step=maker.step)
    if elements is not None:
        origin.update(_describe_samples(elements, folder))
    return origin


def _describe_samples(elements: Elements, folder: str) -> dict[str, object]:
    global _sample_files
    _sample_files += 1
    return samples.describe(elements, os.path.join(folder, f"sample-{_sample_files % MOST_SAMPLE_FILES}.txt"))


def _entry(maker: Maker | None) -> object:
    return maker and json.loads(f"{{{maker.entry}}}")


def _own_line(frame: FrameType | None) -> dict[str, object] | None:
    """The innermost line that is in no installed package."""
    while frame is not None:
        file = frame.f_code.co_filename
        if is_users(frame) and not is_installed(file) and not file.startswith("<"):
            return {"file": os.path.abspath(file), "line": frame.f_lineno}
        frame = frame.f_back
    return None
