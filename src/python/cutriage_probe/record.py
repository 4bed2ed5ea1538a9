"""One process's folder of evidence. docs/explain.md describes its files.

The ring is a shared mapping of a file, so the kernel keeps what was written even after SIGKILL.
"""

from __future__ import annotations

import itertools
import json
import mmap
import os
import shutil
import tempfile

SLOTS = 256
SLOT_BYTES = 2048
RUNNING = ord("R")
DONE = ord("D")
# How many failures are kept from the start of a process, and how many from its end.
KEPT_FAILURES = 4
# How many dead processes with something to tell are kept in one rank.
KEPT_PROCESSES = 16
MOST_OPERATOR_BYTES = 32 << 20


class Record:
    def __init__(self, rank_folder: str, process: dict[str, object]) -> None:
        parent = os.path.join(rank_folder, "probe")
        os.makedirs(parent, exist_ok=True)
        _remove_dead_processes(parent)
        self.folder = tempfile.mkdtemp(prefix=f"{os.getpid()}-", dir=parent)
        self._write("process.json", json.dumps(process).encode())
        # Writing the zeros claims the disk space now. A full disk would be a SIGBUS later.
        self._write("ring", bytes(SLOTS * SLOT_BYTES))
        with open(os.path.join(self.folder, "ring"), "r+b") as file:
            self._ring = mmap.mmap(file.fileno(), 0)
        self._turns = itertools.count()
        self._failures = itertools.count()
        self._lasting_failures = itertools.count()
        self._has_caught_a_bad_value = False
        self._operator_bytes = 0

    def begin(self, fields: str) -> int:
        """Stores an entry with these JSON fields as running, and returns its position for `finish`."""
        ring = self._ring
        position = next(self._turns) % SLOTS * SLOT_BYTES
        if ring[position] == RUNNING:
            position = self._free_position()
        line = f"R{{{fields}}}\n".encode()
        if len(line) > SLOT_BYTES:
            self._write(f"long-{position // SLOT_BYTES}.json", line[1:-1])
            line = b"R\n"
        ring[position : position + len(line)] = line
        return position

    def finish(self, position: int) -> None:
        self._ring[position] = DONE

    def add_operator(self, description: dict[str, object]) -> None:
        line = json.dumps(description).encode() + b"\n"
        self._operator_bytes += len(line)
        if self._operator_bytes <= MOST_OPERATOR_BYTES:
            with open(os.path.join(self.folder, "operators.jsonl"), "ab", buffering=0) as file:
                file.write(line)

    def add_caught_failure(self, failure: dict[str, object], had_bad_value: bool) -> None:
        """Keeps an error that the job may yet catch. Only the last few can have ended it, but a bad value is news."""
        if had_bad_value and not self._has_caught_a_bad_value:
            self._has_caught_a_bad_value = True
            self._save_failure("failure-bad-value.json", failure)
        else:
            self._save_failure(f"failure-last-{next(self._failures) % KEPT_FAILURES}.json", failure)

    def add_lasting_failure(self, failure: dict[str, object]) -> None:
        """Keeps a fault on a GPU. The first few hold the cause."""
        number = next(self._lasting_failures)
        if number < KEPT_FAILURES:
            self._save_failure(f"failure-first-{number}.json", failure)

    def _save_failure(self, name: str, failure: dict[str, object]) -> None:
        # The job may go on and turn the ring over, so the failure takes a copy.
        slots = []
        for slot in range(SLOTS):
            line = self._ring[slot * SLOT_BYTES : (slot + 1) * SLOT_BYTES].partition(b"\n")[0]
            if line[0] in (RUNNING, DONE):
                entry = line[1:] or self._read(f"long-{slot}.json")
                slots.append({"running": line[0] == RUNNING, "entry": json.loads(entry)})
        self._write(name, json.dumps({**failure, "slots": slots}).encode())

    def _free_position(self) -> int:
        """Passes over the slots of operations that enclose this one, or that run in other threads."""
        for _ in range(SLOTS):
            position = next(self._turns) % SLOTS * SLOT_BYTES
            if self._ring[position] != RUNNING:
                return position
        raise OverflowError(f"more than {SLOTS} operations are running at once")

    def _read(self, name: str) -> bytes:
        with open(os.path.join(self.folder, name), "rb") as file:
            return file.read()

    def _write(self, name: str, content: bytes) -> None:
        path = os.path.join(self.folder, name)
        with open(path + ".part", "wb") as file:
            file.write(content)
        os.replace(path + ".part", path)


def _remove_dead_processes(parent: str) -> None:
    """Data loaders start new workers in every epoch, which would fill the disk in a long job."""
    telling = []
    for name in os.listdir(parent):
        folder = os.path.join(parent, name)
        try:
            if _is_alive(int(name.partition("-")[0])):
                continue
            if _has_something_to_tell(folder):
                telling.append(folder)
            else:
                shutil.rmtree(folder)
        except (OSError, ValueError):
            # Another new worker is removing it too.
            continue
    telling.sort(key=_last_change)
    for folder in telling[:-KEPT_PROCESSES]:
        shutil.rmtree(folder, ignore_errors=True)


def _last_change(folder: str) -> float:
    try:
        return os.path.getmtime(folder)
    except OSError:
        return 0.0


def _is_alive(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")


def _has_something_to_tell(folder: str) -> bool:
    names = os.listdir(folder)
    if any(name.startswith("failure-") for name in names):
        return True
    if "ring" not in names:
        return False
    with open(os.path.join(folder, "ring"), "rb") as file:
        return RUNNING in file.read()[::SLOT_BYTES]
