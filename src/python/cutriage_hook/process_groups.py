"""Watches PyTorch make process groups: it lengthens their time-outs, and starts the recorder's thread.

This is imported only once the job has imported torch.distributed.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from datetime import timedelta
from typing import Any

from cutriage_hook import recorder
from cutriage_hook.notes import attempt

# Some backends keep a time-out as a 32-bit count of milliseconds.
LONGEST = timedelta(days=20)
# Every group is made by the first of these or split by the second. The third changes a group's time-out.
MAKES_GROUP = "_new_process_group_helper"
SPLITS_GROUP = "split_group"
SETS_TIMEOUT = "_set_pg_timeout"


def watch(c10d: Any) -> None:
    """`c10d` is torch.distributed.distributed_c10d."""
    attempt("flight recorder", _turn_on_old_recorder)
    factor = int(os.environ.get("CUTRIAGE_TIMEOUT_FACTOR") or 1)
    _wrap_group_maker(c10d, factor)
    if factor > 1:
        for name in (SPLITS_GROUP, SETS_TIMEOUT):
            if hasattr(c10d, name):
                _wrap_timeout_taker(c10d, name, factor)


def _turn_on_old_recorder() -> None:
    """Later releases record by default, and warn about this variable."""
    major, minor = sys.modules["torch"].__version__.split(".")[:2]
    if (int(major), int(minor)) <= (2, 6):
        os.environ.setdefault("TORCH_NCCL_TRACE_BUFFER_SIZE", "2000")


def _longer(timeout: timedelta, factor: int) -> timedelta:
    if timeout >= LONGEST / factor:
        return max(timeout, LONGEST)
    return timeout * factor


def _bind(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments | None:
    """None for a call that is wrong anyway, whose error should be PyTorch's own."""
    try:
        return inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return None


def _lengthen(arguments: dict[str, Any], factor: int) -> None:
    timeout = arguments.get("timeout")
    if factor == 1 or not isinstance(timeout, timedelta):
        return
    arguments["timeout"] = _longer(timeout, factor)
    # PyTorch warns when a backend's options have another time-out than the call.
    for name in ("backend_options", "pg_options"):
        options = arguments.get(name)
        if options is not None and getattr(options, "_timeout", None) == timeout:
            options._timeout = arguments["timeout"]


def _lengthen_store(arguments: dict[str, Any]) -> None:
    """Ranks also wait for each other in the store: to connect a new group, and in NCCL's first collective."""
    store = arguments["store"]
    if isinstance(arguments.get("timeout"), timedelta) and store.timeout < arguments["timeout"]:
        store.set_timeout(arguments["timeout"])


def _wrap_group_maker(c10d: Any, factor: int) -> None:
    original = getattr(c10d, MAKES_GROUP)

    @functools.wraps(original)
    def make_group(*args: Any, **kwargs: Any) -> Any:
        call = _bind(original, args, kwargs)
        if call is None:
            return original(*args, **kwargs)
        arguments = call.arguments
        if factor > 1:
            attempt("time-outs", lambda: _lengthen(arguments, factor))
            attempt("the store's time-out", lambda: _lengthen_store(arguments))
        # Only the default group is made with no list of ranks.
        if not arguments.get("global_ranks_in_group"):
            attempt("flight recorder", lambda: recorder.serve(arguments["group_rank"], arguments["group_size"]))
        return original(*call.args, **call.kwargs)

    setattr(c10d, MAKES_GROUP, make_group)


def _wrap_timeout_taker(c10d: Any, name: str, factor: int) -> None:
    original = getattr(c10d, name)

    def prepare(arguments: dict[str, Any]) -> None:
        if arguments.get("timeout") is None and name == SPLITS_GROUP:
            arguments["timeout"] = c10d._get_default_timeout(c10d.get_backend(arguments.get("parent_pg")))
        _lengthen(arguments, factor)

    @functools.wraps(original)
    def with_longer_timeout(*args: Any, **kwargs: Any) -> Any:
        call = _bind(original, args, kwargs)
        if call is None:
            return original(*args, **kwargs)
        attempt("time-outs", lambda: prepare(call.arguments))
        return original(*call.args, **call.kwargs)

    setattr(c10d, name, with_longer_timeout)
