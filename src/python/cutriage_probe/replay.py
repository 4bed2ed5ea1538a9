"""Runs the reproducer where the job ran, when only the job's own launcher can reach that machine."""

from __future__ import annotations

import os
import sys

from cutriage_probe.settings import Replay

STARTED = "CUTRIAGE_REPLAY_STARTED"


def take_over(replay: Replay, rank_folder: str) -> None:
    """Becomes the reproducer in the rank that faulted, and exits in the others."""
    if STARTED in os.environ:
        return
    if os.path.basename(os.path.normpath(rank_folder)) != replay.rank:
        os._exit(0)
    os.environ[STARTED] = "1"
    os.execv(sys.executable, [sys.executable, replay.script])
