"""Brings the probe into every Python thread, since PyTorch keeps its dispatch modes by thread."""

from __future__ import annotations

import atexit
import threading
from typing import Any, Callable, NamedTuple

from cutriage_probe.parts import Part, attempt


class Visitor(NamedTuple):
    enter: Callable[[], None]
    leave: Callable[[], None]


_visitor: Visitor | None = None
# Python keeps no reference to a callback that is waiting for the main thread.
_pending: list[object] = []


def watch() -> None:
    thread_class: Any = threading.Thread
    real_bootstrap = thread_class._bootstrap_inner

    def bootstrap(thread: threading.Thread) -> None:
        if _visitor is not None:
            attempt(Part.THREADS, _visitor.enter)
        try:
            real_bootstrap(thread)
        finally:
            # A mode that is left on a thread is freed after Python has let go of the thread, which aborts.
            if _visitor is not None:
                attempt(Part.THREADS, _visitor.leave)

    thread_class._bootstrap_inner = bootstrap


def enter_all(visitor: Visitor) -> None:
    """Enters this thread, the main thread, and each thread that starts from now on."""
    global _visitor
    _visitor = visitor
    visitor.enter()
    atexit.register(attempt, Part.THREADS, visitor.leave)
    if threading.current_thread() is not threading.main_thread():
        attempt(Part.THREADS, lambda: _call_in_main_thread(visitor.enter))


def _call_in_main_thread(action: Callable[[], None]) -> None:
    import ctypes

    def call(_: object) -> int:
        attempt(Part.THREADS, action)
        return 0

    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(call)
    _pending.append(callback)
    ctypes.pythonapi.Py_AddPendingCall(callback, None)
