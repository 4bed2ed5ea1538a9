"""What a process tells cutriage about the hook: a line of `PID<tab>EVENT<tab>DETAIL` for each event."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FILE_NAME = "python-notes.tsv"
LONGEST_DETAIL = 1000

# Read once, because a job may clear its own environment.
_folder = os.environ.get("CUTRIAGE_RANK_FOLDER") or None


def rank_folder() -> str | None:
    """The folder of this process's rank, or None outside a rank."""
    return _folder


def note(event: str, detail: str = "") -> None:
    """Appends one line. A single write keeps it whole among the rank's other processes."""
    if _folder is None:
        return
    one_line = " ".join(detail[:LONGEST_DETAIL].split())
    line = f"{os.getpid()}\t{event}\t{one_line}\n"
    try:
        with open(os.path.join(_folder, FILE_NAME), "ab", buffering=0) as file:
            file.write(line.encode("utf-8", "replace"))
    except OSError:
        # A full disk or a missing folder must not stop the job.
        pass


def attempt(part: str, action: Callable[[], object]) -> bool:
    """Runs one part of the hook, and says whether it worked. A failure is noted, never raised."""
    try:
        action()
    except Exception as error:
        note("failed", f"{part}: {type(error).__name__}: {error}")
        return False
    return True
