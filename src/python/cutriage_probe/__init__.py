"""The probe that `cutriage explain` loads into each Python process of a job.

It writes down each operation before it runs, so that the one that never finished can be named
after any kind of death. It does not import PyTorch: it waits for the job to do so.
"""

from __future__ import annotations

import os
from types import ModuleType

from cutriage_hook import after_import, note, rank_folder
from cutriage_probe import ending, extensions, replay, settings, threads
from cutriage_probe.parts import Part, attempt

OLDEST_TORCH = (2, 4)


def start() -> None:
    folder = rank_folder()
    if folder is None:
        # This is a launcher, not a rank.
        return
    try:
        chosen = settings.read(os.environ["CUTRIAGE_PROBE"])
    except (OSError, ValueError) as error:
        note("probe-failed", f"its settings cannot be read: {error}")
        return
    if chosen.replay is not None:
        replay.take_over(chosen.replay, folder)
    note("probe-waiting")
    attempt(Part.ENDINGS, ending.watch)
    attempt(Part.EXTENSIONS, extensions.watch)
    attempt(Part.THREADS, threads.watch)
    after_import("torch", lambda torch: _attach(torch, chosen, folder))


def _attach(torch: ModuleType, chosen: settings.Settings, folder: str) -> None:
    version = str(getattr(torch, "__version__", "with no version"))
    try:
        if tuple(int(number) for number in version.split(".")[:2]) < OLDEST_TORCH:
            note("probe-old-torch", version)
            return
        from cutriage_probe.attach import attach

        attach(chosen, folder)
    except Exception as error:
        note("probe-failed", f"PyTorch {version}: {type(error).__name__}: {error}")
    else:
        note("probe-attached", version)
