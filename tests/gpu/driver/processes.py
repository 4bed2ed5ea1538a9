"""Ending the processes of one case, by their ids."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

# Every process of a case inherits this variable, whose value is the case's folder.
MARK = "GPU_SUITE_CASE"


def marked_with(folder):
    """Launchers put their ranks in sessions of their own, so a process group would miss them."""
    mark = os.fsencode(f"{MARK}={folder}")
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                pids.append(int(process.name))
    return pids


def end_all(children, folder, grace_ends):
    """Asks the children to stop, so that cutriage still writes its report, and then kills whatever is left."""
    for child in children:
        child.terminate()
    for child in children:
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(max(grace_ends - time.monotonic(), 0))
        child.kill()
    for pid in marked_with(folder):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
