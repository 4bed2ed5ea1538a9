"""Notes which of the switches' variables the job touches, and keeps it from undoing those that are held."""

from __future__ import annotations

import os
from typing import Any

from cutriage_switches.survey import touches


def with_items(current: str, items: str) -> str:
    """A list such as PYTORCH_CUDA_ALLOC_CONF, in which `items` take the place of those with the same keys."""

    def key(item: str) -> str:
        return item.split(":")[0].strip()

    keys = {key(item) for item in items.split(",")}
    kept = [item for item in current.split(",") if item and key(item) not in keys]
    return ",".join([*kept, items])


def watch_and_hold(watched: list[str], held: list[dict[str, Any]]) -> None:
    changes = {variable["name"]: variable["change"] for variable in held}
    names = {*watched, *changes}
    environ: Any = type(os.environ)
    get, put, delete = environ.__getitem__, environ.__setitem__, environ.__delitem__

    def hold(name: str, wanted: str) -> None:
        change = changes[name]
        value = with_items(wanted, change["with"]) if "with" in change else change["force"]
        if value:
            put(os.environ, name, value)
        elif os.fsencode(name) in os.environb:
            delete(os.environ, name)

    def get_and_note(self: Any, key: Any) -> Any:
        if key in names:
            touches("reads", key)
        return get(self, key)

    def put_unless_held(self: Any, key: Any, value: Any) -> None:
        if key in names:
            touches("sets", key)
        if key in changes:
            hold(key, value)
        else:
            put(self, key, value)

    def delete_unless_held(self: Any, key: Any) -> None:
        if key in changes:
            hold(key, "")
        else:
            delete(self, key)

    def clear(self: Any) -> None:
        """The inherited one goes on until nothing is left, which a held variable would prevent for ever."""
        for key in list(self):
            del self[key]

    # A shell script in between may have set them anew.
    for name in changes:
        hold(name, os.environ.get(name, ""))
    environ.__getitem__ = get_and_note
    environ.__setitem__ = put_unless_held
    environ.__delitem__ = delete_unless_held
    environ.clear = clear
