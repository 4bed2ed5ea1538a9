"""Notes which rank a process is, for trainers that start their own ranks under one sanitizer."""

from __future__ import annotations

import os

from cutriage_hook.imports import after_import
from cutriage_hook.notes import attempt, note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def watch_ranks() -> None:
    # A Kubernetes pod has a RANK of its own, with no LOCAL_RANK.
    if os.environ.get("RANK", "").isdigit() and "LOCAL_RANK" in os.environ:
        _note_rank(int(os.environ["RANK"]))
    # Lightning, vLLM and mp.spawn set no such variable, or set it only later.
    after_import("torch.distributed.distributed_c10d", _watch_process_groups)
    after_import("torch.multiprocessing.spawn", _watch_spawn)


def _note_rank(rank: int) -> None:
    """A process may note its rank more than once, and the last counts."""
    with open("/proc/self/maps", "rb") as maps:
        has_sanitizer = b"libsanitizer-collection" in maps.read()
    note("rank", f"{rank} {'injected' if has_sanitizer else 'bare'}")


def _watch_process_groups(c10d: Any) -> None:
    update = c10d._update_default_pg

    def update_and_note(group: Any) -> None:
        update(group)
        # PyTorch passes None when it destroys the group.
        if group is not None:
            attempt("ranks", lambda: _note_rank(group.rank()))

    c10d._update_default_pg = update_and_note


def _watch_spawn(spawn: Any) -> None:
    from functools import wraps

    run = spawn._wrap

    # With the same name it is pickled as the original is, so a child finds its own copy of this.
    @wraps(run)
    def note_and_run(function: Any, index: int, *arguments: Any, **options: Any) -> Any:
        attempt("ranks", lambda: _note_rank(index))
        return run(function, index, *arguments, **options)

    spawn._wrap = note_and_run
