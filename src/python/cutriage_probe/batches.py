"""The batches that a DataLoader gives the job, taken apart into fields. They are where a value's lineage starts."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, Callable, NamedTuple

import torch

from cutriage_hook import steps

DEEPEST_FIELD = 4
# A longer list holds something for each sample, and is no list of fields.
MOST_FIELDS = 64


class Batch(NamedTuple):
    dataset: Any
    collator: Any
    # Into the dataset. There are none for a stream.
    indices: list[int]
    # By each field's name: its list of texts, or a copy of its tensor if that is small.
    contents: dict[str, Any]


class Field(NamedTuple):
    batch: Batch
    # The keys and positions that lead to it in the batch.
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    # A copy on the CPU, unless it is too large.
    values: Any


class Elements(NamedTuple):
    field: Field
    # They count the field's elements as if it were flat.
    places: Any


def watch(on_batch: Callable[[Batch, Any], None]) -> None:
    """`on_batch` gets each new batch, whose contents are yet to be filled in, and what the loader gave."""
    iterator_class: Any = torch.utils.data.dataloader._BaseDataLoaderIter
    real_next = iterator_class.__next__

    @functools.wraps(real_next)
    def next_batch(iterator: Any) -> Any:
        given = real_next(iterator)
        dataset = getattr(iterator, "_dataset", None)
        on_batch(Batch(dataset, getattr(iterator, "_collate_fn", None), steps.last_drawn(iterator), {}), given)
        return given

    iterator_class.__next__ = next_batch


def parts_of(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each tensor and each list of texts in a batch, with its path."""
    is_list = isinstance(value, (list, tuple))
    if isinstance(value, torch.Tensor) or (is_list and value and isinstance(value[0], str)):
        yield path, value
    elif len(path) < DEEPEST_FIELD:
        for key, member in members_of(value):
            yield from parts_of(member, (*path, key))


def members_of(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (list, tuple)):
        return list(zip(getattr(value, "_fields", range(MOST_FIELDS)), value))
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    return [(name, member) for name, member in getattr(value, "__dict__", {}).items() if not name.startswith("_")]


def name_of(path: tuple[Any, ...]) -> str:
    """As in `input_ids`, `inputs.mask` or `batch[1]`."""
    name = "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in path)
    return name[1:] if name.startswith(".") else f"batch{name}"
