"""Notes which rank a process is, for trainers that start their own ranks under one sanitizer."""

from __future__ import annotations

import atexit
import os
import sys

from cutriage_hook.imports import after_import
from cutriage_hook.notes import attempt, note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OWN_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    FileNotFoundError,
    ImportError,
    LookupError,
    NameError,
    TypeError,
    ValueError,
)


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
    atexit.unregister(_note_last_error)
    atexit.register(_note_last_error)


def _note_last_error() -> None:
    # Python keeps an uncaught exception here.
    attempt("ranks", lambda: _note_own_error(getattr(sys, "last_value", None)))


def _note_own_error(error: BaseException | None) -> None:
    """Notes an exception that neither a dead CUDA context nor a lost peer raises."""
    if error is None or error.__context__ is not None:
        return
    if isinstance(error, _OWN_ERRORS) and "cuda" not in str(error).lower():
        note("raised", type(error).__name__)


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
        try:
            return run(function, index, *arguments, **options)
        except SystemExit as end:
            # PyTorch catches the rank's exception, and exits while it handles it.
            error = end.__context__
            attempt("ranks", lambda: _note_own_error(error))
            raise

    spawn._wrap = note_and_run
