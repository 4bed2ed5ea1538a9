"""Notes how processes end, which tells an error that ended the job from one that it caught."""

from __future__ import annotations

import atexit
import os
import sys
from types import TracebackType

from cutriage_hook import note

# The recorder sets this attribute on an operation's exception, to the operation's number.
MARK = "_cutriage_operation"
LONGEST_CHAIN = 20
LONGEST_TEXT = 900

_noted: BaseException | None = None


def watch() -> None:
    previous_hook = sys.excepthook
    real_waitpid = os.waitpid

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        _note_uncaught(error)
        previous_hook(kind, error, traceback)

    def waitpid(pid: int, options: int, /) -> tuple[int, int]:
        # The wrapper sees only the rank's first process, so a worker's death must be told by its parent.
        child, status = real_waitpid(pid, options)
        if child > 0 and os.WIFSIGNALED(status):
            note("child-killed", f"{child} {os.WTERMSIG(status)}")
        return child, status

    sys.excepthook = excepthook
    os.waitpid = waitpid
    atexit.register(_at_exit)


def _at_exit() -> None:
    # This is set even when the job has replaced our hook, and by pytest for its last failure.
    error = getattr(sys, "last_value", None)
    if error is not None:
        _note_uncaught(error)


def _note_uncaught(error: BaseException) -> None:
    global _noted
    if error is _noted:
        return
    _noted = error
    try:
        # A worker's error reaches its parent as text, at the end of the parent's own message.
        note("uncaught", f"{type(error).__name__}: {str(error)[-LONGEST_TEXT:]}")
        cause: BaseException | None = error
        for _ in range(LONGEST_CHAIN):
            if cause is None:
                break
            if hasattr(cause, MARK):
                note("uncaught-operation", str(getattr(cause, MARK)))
            cause = cause.__cause__ or cause.__context__
    except Exception:
        pass
