"""Knows when a loader's dataset no longer has the order of its source, so that an index is not taken for a row."""

from __future__ import annotations

import functools
from typing import Any, Callable

from torch.utils import data

from cutriage_probe.parts import Part, attempt

SHUFFLED = "shuffled"
PACKED = "packed"
SUBSET = "subset"
STREAMED = "streamed"
# What each method of Hugging Face's Dataset does to the rows. A `map` packs them only if it changes their number.
METHODS = {
    "shuffle": SHUFFLED,
    "sort": SHUFFLED,
    "train_test_split": SHUFFLED,
    "filter": SUBSET,
    "select": SUBSET,
    "shard": SUBSET,
    "map": PACKED,
    "add_column": None,
    "cast": None,
    "cast_column": None,
    "flatten": None,
    "flatten_indices": None,
    "remove_columns": None,
    "rename_column": None,
    "rename_columns": None,
    "reset_format": None,
    "select_columns": None,
    "set_format": None,
    "with_format": None,
    "with_transform": None,
}

# By fingerprint. An attribute on the dataset would change the hashes by which the library finds its caches.
_changes: dict[str, list[str]] = {}


def watch(arrow_dataset: Any) -> None:
    dataset_class = arrow_dataset.Dataset
    for name, change in METHODS.items():
        setattr(dataset_class, name, _noting(getattr(dataset_class, name), change))


def _noting(method: Callable[..., Any], change: str | None) -> Callable[..., Any]:
    @functools.wraps(method)
    def noting(dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
        earlier = _changes_of(dataset)
        result = method(dataset, *args, **kwargs)
        attempt(Part.BATCHES, lambda: _note(dataset, result, earlier, change))
        return result

    return noting


def _note(dataset: Any, result: Any, earlier: list[str], change: str | None) -> None:
    """One method may call another, and the outer has the last word."""
    if result is None:
        result = dataset
    for made in result.values() if isinstance(result, dict) else [result]:
        if change is None or (change == PACKED and len(made) == len(dataset)):
            _changes[made._fingerprint] = earlier
        else:
            _changes[made._fingerprint] = [*earlier, change]


def _changes_of(dataset: Any) -> list[str]:
    fingerprint = getattr(dataset, "__dict__", {}).get("_fingerprint")
    return _changes.get(fingerprint, []) if fingerprint else []


def describe(dataset: Any, index: int | None) -> dict[str, object]:
    """`source_row` is where the sample was before those changes, if they kept that."""
    if isinstance(dataset, data.IterableDataset):
        return {"dataset_changes": [STREAMED]}
    size = len(dataset) if hasattr(dataset, "__len__") else None
    changes = []
    while isinstance(dataset, data.Subset):
        changes.append(SUBSET)
        index = None if index is None else int(dataset.indices[index])
        dataset = dataset.dataset
    own = _changes_of(dataset)
    if own:
        # The library shuffles by keeping a table of indices, until a `map` writes the rows out anew.
        table = getattr(dataset, "_indices", None)
        if own == [SHUFFLED] and table is not None and index is not None:
            index = table.column(0)[index].as_py()
        else:
            index = None
    changes = list(dict.fromkeys(own + changes))
    return {"dataset_size": size, "dataset_changes": changes, "source_row": index if changes else None}
