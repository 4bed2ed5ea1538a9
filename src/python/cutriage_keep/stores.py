"""The folders that hold the originals: one on each file system, so that keeping a file moves no data.

A store's journal says what each path was before the attempt first touched it. An entry is written before the change
that it allows, so the files can be put back after a KILL at any moment. src/keeping/journal.rs reads it.
"""

from __future__ import annotations

import contextlib
import enum
import fcntl
import os
import stat
import threading
from typing import Iterator

from cutriage_keep import disk
from cutriage_keep.peers import Peers

FIELDS = 3
# cutriage frees these to make its folders, should the job have filled the disk.
RESERVED_BYTES = 256 << 10


class Was(enum.Enum):
    ABSENT = "absent"
    # A log or a cache that the attempt began.
    ABSENT_AND_STAYS = "stays"
    TEMPORARY = "temporary"
    # A file or a link, which is now under `originals`.
    FILE = "file"
    # A file that is open for appending. `originals` has a copy, in case the job empties it.
    LOG = "log"
    # A folder that was removed or renamed. All that it held has an entry too.
    FOLDER = "folder"


# Two more kinds of entry: the store's own name, and the time of a folder in which something changed.
NAME = "name"
PARENT = "parent"


class Store:
    def __init__(self, folder: str, list_folder: str, peers: Peers) -> None:
        self._peers = peers
        self._folder = folder
        self._list_folder = list_folder
        self._name = ""
        self._paths: dict[str, Was] = {}
        self._parents: set[str] = set()
        self._bytes_read = 0
        self._forget_lock()
        os.register_at_fork(after_in_child=self._forget_lock)

    def _forget_lock(self) -> None:
        self._threads = threading.RLock()
        self._journal: int | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[Store]:
        with self._threads:
            if self._journal is not None:
                # A signal's handler has interrupted this thread, which has the lock.
                yield self
                return
            disk.make_private_folders(self._folder)
            journal = os.open(os.path.join(self._folder, "journal"), os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
            try:
                self._journal = journal
                _lock(journal, fcntl.LOCK_EX)
                self._catch_up(journal)
                self._make_known()
                yield self
            finally:
                self._journal = None
                # Closing would not be enough if another thread has forked meanwhile.
                _lock(journal, fcntl.LOCK_UN)
                os.close(journal)

    def was(self, path: str) -> Was | None:
        return self._paths.get(path)

    def is_in_a_changed_folder(self, path: str) -> bool:
        """Whether it is, or lies in, a folder all of whose old files are kept already."""
        while path != os.sep:
            if self._paths.get(path) not in (None, Was.ABSENT_AND_STAYS):
                return True
            path = os.path.dirname(path)
        return False

    def add_new(self, path: str, was: Was) -> None:
        known = self.was(path)
        if was is Was.ABSENT_AND_STAYS:
            if known is None:
                self._append(was.value, path)
        elif not self.is_in_a_changed_folder(path):
            # It may be missing only because a peer's job has removed it.
            theirs = self._peers.original_of(path)
            self._add(Was.FILE if theirs else was, path)
            self._share_original(path, theirs)

    def keep_folder(self, path: str) -> None:
        if self._is_untouched(path):
            status = os.lstat(path)
            self._add(Was.FOLDER, path, f"{status.st_mtime_ns} {stat.S_IMODE(status.st_mode)}")

    def keep_copy_of_log(self, path: str) -> None:
        if self._is_untouched(path):
            self._add(Was.LOG, path)
        original = self._original(path)
        if self.was(path) is Was.LOG and not os.path.lexists(original):
            disk.make_private_folders(os.path.dirname(original))
            disk.replace_with_copy(path, original, self._folder, with_contents=True)

    def keep_file(self, path: str, *, needs_contents: bool) -> bool:
        """Returns whether it has just given the file a second name. `needs_contents` is about the job."""
        if not os.path.lexists(path):
            return False
        if self._is_untouched(path) or self.was(path) is Was.LOG:
            self._add(Was.FILE, path)
        original = self._original(path)
        if self.was(path) is not Was.FILE or os.path.lexists(original):
            return False
        disk.make_private_folders(os.path.dirname(original))
        # A rename in two steps: the job's own change takes the old name away, and until then it sees no difference.
        with contextlib.suppress(OSError):
            os.link(path, original, follow_symlinks=False)
            self._share_original(path, self._peers.original_of(path))
            return True
        if needs_contents or not _renamed(path, original):
            disk.replace_with_copy(path, original, self._folder, with_contents=True)
        else:
            disk.replace_with_copy(original, path, self._folder, with_contents=False)
        return False

    def keep_from_writing(self, path: str, *, needs_contents: bool) -> None:
        """Leaves a file at `path` that shares its bytes with no original, even if the job has renamed or linked one."""
        if not self.keep_file(path, needs_contents=needs_contents) and os.lstat(path).st_nlink == 1:
            return
        try:
            disk.replace_with_copy(path, path, self._folder, with_contents=needs_contents)
        except OSError:
            # Its folder may be read-only. The job then gets the file itself, and we keep the copy.
            if self.was(path) is not Was.FILE:
                raise
            original = self._original(path)
            if os.path.samefile(path, original):
                disk.replace_with_copy(path, original, self._folder, with_contents=True)

    def _share_original(self, path: str, theirs: str | None) -> None:
        """A peer's is the earlier. If the peer puts it back first, its second name here keeps our job from writing it."""
        if theirs is None:
            return
        original = self._original(path)
        partial = os.path.join(self._folder, f"partial-{os.urandom(8).hex()}")
        disk.make_private_folders(os.path.dirname(original))
        with contextlib.suppress(OSError):
            os.link(theirs, partial, follow_symlinks=False)
            os.rename(partial, original)

    def _original(self, path: str) -> str:
        return os.path.join(self._folder, "originals") + path

    def _is_untouched(self, path: str) -> bool:
        return self.was(path) is None and not self.is_in_a_changed_folder(path)

    def _add(self, was: Was, path: str, detail: str = "") -> None:
        parent = os.path.dirname(path)
        if was is not Was.TEMPORARY and parent not in self._parents:
            self._write_once(f"{self._name}.used", b"")
            # The newest checkpoint is often chosen by its folder's time.
            with contextlib.suppress(PermissionError):
                self._append(PARENT, parent, f"{os.stat(parent).st_mtime_ns} {len(os.listdir(parent))}")
        self._append(was.value, path, detail)

    def _append(self, kind: str, path: str, detail: str = "") -> None:
        assert self._journal is not None
        entry = os.fsencode(f"{kind}\0{path}\0{detail}\0")
        while entry:
            entry = entry[os.write(self._journal, entry) :]
        self._catch_up(self._journal)

    def _catch_up(self, journal: int) -> None:
        """Reads what all the job's processes have added."""
        start = self._bytes_read
        end = os.fstat(journal).st_size
        fields = os.pread(journal, end - start, start).split(b"\0")[:-1]
        for at in range(0, len(fields) - FIELDS + 1, FIELDS):
            entry = fields[at : at + FIELDS]
            kind, path, detail = map(os.fsdecode, entry)
            if kind == NAME:
                self._name = self._name or detail
            elif kind == PARENT:
                self._parents.add(path)
            else:
                self._paths[path] = Was(kind)
            start += sum(map(len, entry)) + FIELDS
        self._bytes_read = start
        if start < end:
            # A full disk cut an entry short, so its change was never made.
            os.ftruncate(journal, start)

    def _make_known(self) -> None:
        """Each machine may have a disk of its own at this path, so a store is known by a name that only it has."""
        if not self._name:
            self._append(NAME, "", os.urandom(8).hex())
            with contextlib.suppress(OSError), open(os.path.join(self._folder, "reserve"), "wb") as reserve:
                reserve.write(os.urandom(RESERVED_BYTES))
        self._write_once(self._name, os.fsencode(f"{os.uname().nodename}\0{self._folder}"))

    def _write_once(self, name: str, content: bytes) -> None:
        path = os.path.join(self._list_folder, name)
        if not os.path.exists(path):
            partial = os.path.join(self._list_folder, f".{os.urandom(8).hex()}")
            with open(partial, "wb") as file:
                file.write(content)
            os.rename(partial, path)


def _lock(journal: int, operation: int) -> None:
    # Lustre can be mounted without locks. Each step is still safe by itself.
    with contextlib.suppress(OSError):
        fcntl.flock(journal, operation)


def _renamed(path: str, target: str) -> bool:
    try:
        os.rename(path, target)
    except OSError:
        return False
    return True


class Stores:
    def __init__(self, folder: str, folder_elsewhere: str, peers: Peers) -> None:
        self._peers = peers
        self._folder = folder
        self._folder_elsewhere = folder_elsewhere
        self._by_folder: dict[str, Store] = {}
        self._by_parent: dict[str, Store] = {}

    def for_path(self, path: str) -> Store:
        parent = os.path.dirname(path)
        if parent not in self._by_parent:
            folder = self._choose_folder(parent)
            if folder not in self._by_folder:
                self._by_folder.setdefault(folder, Store(folder, os.path.join(self._folder, "stores"), self._peers))
            self._by_parent[parent] = self._by_folder[folder]
        return self._by_parent[parent]

    def is_in_one_elsewhere(self, path: str) -> bool:
        return os.path.dirname(self._folder_elsewhere) in path.split(os.sep)

    def _choose_folder(self, parent: str) -> str:
        """On another file system it is as high up as we may write, where the job is least likely to meet it."""
        chosen = self._folder
        if disk.can_rename_between(parent, self._folder):
            return chosen
        above = parent
        while disk.can_rename_between(parent, above):
            if os.access(above, os.W_OK | os.X_OK):
                chosen = os.path.join(above, self._folder_elsewhere)
            if above == os.sep:
                break
            above = os.path.dirname(above)
        return chosen
