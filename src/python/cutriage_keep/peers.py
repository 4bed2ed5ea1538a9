"""The attempts that other cutriage commands are running from the same working folder, as on each node of one job.

What one of them has written must not be taken for the user's original.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
from typing import Iterator

from cutriage_keep.disk import is_file_or_link


class Peers:
    """src/keeping/marker.rs and attempt.rs write the files that this reads."""

    def __init__(self, own_mark: str) -> None:
        self._own_mark = own_mark

    def original_of(self, path: str) -> str | None:
        for store in self._stores():
            original = os.path.join(store, "originals") + path
            if is_file_or_link(original):
                return original
        return None

    def _stores(self) -> Iterator[str]:
        for mark in _files_in(os.path.dirname(self._own_mark)):
            # An attempt may end at any moment.
            with contextlib.suppress(OSError):
                attempt_folder = _read(mark)
                if mark != self._own_mark and _is_running(attempt_folder):
                    for listing in _files_in(os.path.join(attempt_folder, "stores")):
                        _host, is_a_store, folder = _read(listing).partition("\0")
                        if is_a_store:
                            yield folder


def _files_in(folder: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(folder), "*"))


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _is_running(attempt_folder: str) -> bool:
    with open(os.path.join(attempt_folder, "attempt.json"), "rb") as places:
        try:
            fcntl.flock(places, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
