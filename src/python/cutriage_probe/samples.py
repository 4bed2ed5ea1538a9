"""Says which samples of a batch hold some bad elements, and saves the first of them for the user to look at.

A sample's contents go only into that file, which no report quotes and no ticket packs.
"""

from __future__ import annotations

import inspect
import json
import math
import os
import signal
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from cutriage_probe import dataset_changes
from cutriage_probe.batches import DEEPEST_FIELD, Batch, Elements, members_of, name_of, parts_of
from cutriage_probe.checks import position_of

MOST_SAMPLES = 64
LONGEST_SHOWN = 20_000
MOST_SHOWN_ELEMENTS = 4096
FETCH_SECONDS = 20
# Asking the dataset again takes a fork, which a job that catches many errors must not pay for each time.
MOST_FETCHES = 8

_fetches = 0


class Fetched(NamedTuple):
    """What the dataset gave when it was asked again."""

    # The indices of the samples that put a bad value in the field when each is collated alone.
    holders: list[int]
    # Whether a sample has it even before the collator.
    is_in_dataset: bool
    # Each sample as text.
    texts: dict[str, str]


def describe(elements: Elements, file: str) -> dict[str, object]:
    """The fields of an origin that are about its batch."""
    field = elements.field
    batch = field.batch
    size = len(batch.indices) or (field.shape[0] if field.shape else 1)
    dimension = _dimension_of_samples(field.shape, size)
    rows = _rows(elements, dimension, size)
    samples = [batch.indices[row] for row in rows] if batch.indices else []
    fetched = _fetch_again(elements)
    # A collator may have sorted the samples, or joined them into one row.
    if fetched is not None and fetched.holders and (not rows or len(fetched.holders) == len(rows)):
        samples = fetched.holders
    shown = samples[0] if samples else None
    _save(file, elements, dimension, rows[0] if rows else None, fetched.texts.get(str(shown)) if fetched else None)
    return {
        "field": name_of(field.path),
        "samples": samples[:MOST_SAMPLES],
        "sample_file": os.path.basename(file),
        "batch": {
            "size": size,
            "samples": batch.indices[:MOST_SAMPLES],
            "bad_samples": len(samples or rows) or None,
            "is_in_dataset": fetched.is_in_dataset if fetched else None,
            "collator": _definition_of(batch.collator),
            **dataset_changes.describe(batch.dataset, shown),
        },
    }


def _dimension_of_samples(shape: tuple[int, ...], size: int) -> int | None:
    """The second is for sequences that come time first. None if the samples were joined, or there is only one."""
    return shape.index(size) if size in shape[:2] and size > 1 else None


def _rows(elements: Elements, dimension: int | None, size: int) -> list[int]:
    """Which of the batch's samples the elements are in. The first element's comes first."""
    if dimension is None:
        return [0] if size == 1 else []
    rows = elements.places // math.prod(elements.field.shape[dimension + 1 :]) % size
    return list(dict.fromkeys([int(rows[0]), *rows.unique().tolist()]))


def _definition_of(collator: Any) -> dict[str, object] | None:
    # Trainer puts a collator of its own around the user's.
    collator = getattr(collator, "data_collator", collator)
    function = inspect.unwrap(getattr(collator, "func", collator))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code and {"file": os.path.abspath(code.co_filename), "line": code.co_firstlineno}


def _fetch_again(elements: Elements) -> Fetched | None:
    """Tells what the dataset gave from what the collator did. A fork does it, so the job's random state is kept."""
    global _fetches
    field = elements.field
    batch = field.batch
    is_plain = batch.collator in (torch.utils.data.default_collate, torch.utils.data.default_convert)
    if is_plain or not batch.indices or field.values is None or _fetches >= MOST_FETCHES:
        return None
    _fetches += 1
    bad_values = field.values.view(-1)[elements.places].double().unique()
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            _keep_to_itself()
            with open(writer, "w", encoding="utf-8") as pipe:
                json.dump(_fetch(batch, field.path, bad_values), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, encoding="utf-8") as pipe:
        answer = pipe.read()
    os.wait4(child, 0)
    try:
        return Fetched(*json.loads(answer))
    except ValueError:
        return None


def _keep_to_itself() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(FETCH_SECONDS)
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, 1)
    os.dup2(nothing, 2)
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)


def _fetch(batch: Batch, path: tuple[Any, ...], bad_values: Any) -> Fetched:
    holders = []
    is_in_dataset = False
    texts = {}
    for index in batch.indices:
        sample = batch.dataset[index]
        texts[str(index)] = _as_text(sample)
        has_it = _holds(_part_at(sample, path), bad_values)
        # Another part of an innocent sample may have the same number, so the collator must say what goes where.
        try:
            gives_it = _holds(dict(parts_of(batch.collator([sample])))[path], bad_values)
        except Exception:
            gives_it = has_it
        if gives_it:
            holders.append(index)
        is_in_dataset |= has_it
    return Fetched(holders, is_in_dataset, texts)


def _part_at(sample: Any, path: tuple[Any, ...]) -> Any:
    """The sample's own field of that name, or all of the sample if the collator made the field."""
    is_named = isinstance(sample, Mapping) and path and path[0] in sample
    return _part_at(sample[path[0]], path[1:]) if is_named else sample


def _holds(value: Any, bad_values: Any, depth: int = 0) -> bool:
    try:
        numbers = torch.as_tensor(value).double()
    except (TypeError, ValueError, RuntimeError):
        members = value if isinstance(value, (list, tuple)) else [member for _, member in members_of(value)]
        return depth < DEEPEST_FIELD and any(_holds(member, bad_values, depth + 1) for member in members)
    return bool(torch.isin(numbers, bad_values).any() or (numbers.isnan().any() and bad_values.isnan().any()))


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "\n".join(f"{key}: {_as_line(member)}" for key, member in value.items())
    return _as_line(value)


def _as_line(value: Any) -> str:
    if isinstance(value, torch.Tensor) and value.numel() <= MOST_SHOWN_ELEMENTS:
        value = value.tolist()
    return repr(value)[:LONGEST_SHOWN]


def _save(file: str, elements: Elements, dimension: int | None, row: int | None, from_dataset: str | None) -> None:
    field = elements.field
    position = position_of(int(elements.places[0]), field.shape)
    lines = [f"# The bad value came from {name_of(field.path)}{position or ''} of the batch."]
    contents = field.batch.contents
    if field.values is not None:
        contents = {**contents, name_of(field.path): field.values}
    if dimension is not None and row is not None:
        lines.append(f"# This is row {row} of the batch, counted from 0:")
        size = field.shape[dimension]
        contents = {name: _row_of(value, dimension, size, row) for name, value in contents.items()}
    lines.append(_as_text(contents))
    if from_dataset is not None:
        lines += ["", "# The sample as the dataset gives it:", from_dataset]
    with open(file, "w", encoding="utf-8", errors="backslashreplace") as saved:
        saved.write("\n".join(lines) + "\n")


def _row_of(value: Any, dimension: int, size: int, row: int) -> Any:
    if not isinstance(value, torch.Tensor):
        return value[row] if len(value) == size else value
    for candidate in (dimension, 0):
        if value.shape[candidate : candidate + 1] == (size,):
            return value.select(candidate, row)
    return value
