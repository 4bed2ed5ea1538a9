"""Lets the wrapper see this process's stacks: on a signal, faulthandler writes them to a private file.

faulthandler's handler is written in C, so it answers even while a thread holds the GIL. The file's
name has the pid and the signal. The wrapper sends the signal only to a process that has such a file
open and catches that signal, because it would kill any other.
"""

import faulthandler
import os
import sys

# Real-time signals near the ends of their range are the ones that libraries take.
OFFSET_FROM_SIGRTMIN = 17

_registered_in = 0


def answer_with_stacks() -> None:
    """Call it again in a forked child that should answer for itself."""
    global _registered_in
    if _registered_in == os.getpid():
        return
    # `signal` would import `enum`, which takes milliseconds.
    signal = __import__("_signal")
    number = signal.SIGRTMIN + OFFSET_FROM_SIGRTMIN
    if signal.getsignal(number) != signal.SIG_DFL:
        return
    file = _private_file(f"cutriage-stacks-{os.getpid()}-{number}")
    faulthandler.register(number, file=file, all_threads=True)
    _registered_in = os.getpid()


def answer_if_a_loaders_worker() -> None:
    """Call it in a forked child. A worker that is started in another way loads the hook for itself."""
    frame = sys._getframe().f_back
    while frame is not None:
        if frame.f_globals.get("__name__") == "torch.utils.data.dataloader":
            answer_with_stacks()
            return
        frame = frame.f_back


def _private_file(name: str) -> int:
    """A file in memory that has no path, and that no program started from here inherits."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    # conda builds Python against a C library that is too old for that.
    path = os.path.join("/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp", name)
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return file
