"""Watches PyTorch make process groups: it lengthens their time-outs, and starts the recorder's thread.

This is imported only once the job has imported torch.distributed. Each part leans on another of PyTorch's
private names and attaches by itself, so a name that changes costs only that part.
"""

from __future__ import annotations

import functools
import inspect
import os
from datetime import timedelta
from typing import Any, Callable

from cutriage_hook import recorder
from cutriage_hook.notes import attempt

# Some backends keep a time-out as a 32-bit count of milliseconds.
LONGEST = timedelta(days=20)


def watch(c10d: Any) -> None:
    """`c10d` is torch.distributed.distributed_c10d."""
    attempt("turning on the flight recorder", recorder.turn_on)
    _before(c10d, "_update_default_pg", "flight recorder", _serve_recorder)
    attempt("time-outs", lambda: _watch_timeouts(c10d))


def _before(c10d: Any, name: str, part: str, prepare: Callable[[dict[str, Any]], None]) -> None:
    """Has `prepare` see the arguments of each call of one function, by name. It may change them."""

    def attach() -> None:
        original = getattr(c10d, name)
        signature = inspect.signature(original)

        @functools.wraps(original)
        def prepared(*args: Any, **kwargs: Any) -> Any:
            try:
                call = signature.bind(*args, **kwargs)
            except TypeError:
                # The call is wrong anyway, and its error should be PyTorch's own.
                pass
            else:
                attempt(part, lambda: prepare(call.arguments))
                args, kwargs = call.args, call.kwargs
            return original(*args, **kwargs)

        setattr(c10d, name, prepared)

    attempt(part, attach)


def _serve_recorder(arguments: dict[str, Any]) -> None:
    group = arguments["pg"]
    if group is not None:
        recorder.serve(group.rank(), group.size())


def _watch_timeouts(c10d: Any) -> None:
    factor = int(os.environ.get("CUTRIAGE_TIMEOUT_FACTOR") or 1)
    if factor <= 1:
        return

    def prepare_new_group(arguments: dict[str, Any]) -> None:
        _lengthen(arguments, factor)
        attempt("the store's time-out", lambda: _lengthen_store(arguments))

    def prepare_split(arguments: dict[str, Any]) -> None:
        if arguments.get("timeout") is None:
            arguments["timeout"] = c10d._get_default_timeout(c10d.get_backend(arguments.get("parent_pg")))
        _lengthen(arguments, factor)

    _before(c10d, "_new_process_group_helper", "a new group's time-out", prepare_new_group)
    # PyTorch 2.4 cannot split a group.
    if hasattr(c10d, "split_group"):
        _before(c10d, "split_group", "a split group's time-out", prepare_split)
    # Where both exist, the private one calls the public one, and would be lengthened twice.
    setter = "set_timeout" if hasattr(c10d, "set_timeout") else "_set_pg_timeout"
    _before(c10d, setter, "a changed time-out", lambda arguments: _lengthen(arguments, factor))


def _longer(timeout: timedelta, factor: int) -> timedelta:
    if timeout >= LONGEST / factor:
        return max(timeout, LONGEST)
    return timeout * factor


def _lengthen(arguments: dict[str, Any], factor: int) -> None:
    timeout = arguments.get("timeout")
    if not isinstance(timeout, timedelta):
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
