"""What must be kept, or written down, before each kind of change to a file. Every path given here is absolute."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from typing import Any, Iterator

from cutriage_hook import note
from cutriage_keep.caches import Caches, Standing
from cutriage_keep.disk import is_born_after, is_file_or_link, status_of
from cutriage_keep.peers import Peers
from cutriage_keep.stores import Store, Stores, Was


class Changes:
    def __init__(self, settings: dict[str, Any], settings_file: str) -> None:
        self._settings_file = os.path.realpath(settings_file)
        self._run_folder = os.path.dirname(self._settings_file)
        self._caches = Caches(settings["rules"], _path(settings["working_folder"]))
        kept, mark = map(_path, settings["guarded"])
        self._stores = Stores(_path(settings["folder"]), settings["folder_elsewhere"], Peers(mark))
        self._guarded = [self._settings_file, kept, mark]

    def open(self, given: str, flags: int) -> None:
        if self._caches.is_a_tools(os.path.normpath(given)):
            return
        path = os.path.realpath(given)
        empties = bool(flags & os.O_TRUNC)
        appends = bool(flags & os.O_APPEND) and not empties
        status = status_of(path)
        if status is not None and (flags & os.O_EXCL or not _can_be_overwritten(path, status)):
            return
        if status is None and not flags & os.O_CREAT:
            return
        with self._store_for(path) as store:
            if store is None:
                return
            # Another rank may have made it while we waited for the store.
            if not os.path.lexists(path):
                store.add_new(path, Was.ABSENT_AND_STAYS if appends else self._was_of_new(path))
            elif appends:
                # The job may yet empty it, which Python does not announce.
                store.keep_copy_of_log(path)
            else:
                self._stop_sparing(store, path)
                store.keep_from_writing(path, needs_contents=not empties)

    def save(self, given: str) -> None:
        """A compiled writer may rename a new file over the old, which replaces even a link or a read-only file."""
        if os.path.islink(given) or not os.access(given, os.W_OK):
            self.remove(given)
        self.open(given, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)

    def keep_whole(self, given: str) -> None:
        """A file, a link or a whole folder, before it goes. That may yet fail, so it stays as it is meanwhile."""
        path = _without_following(given)
        status = status_of(path)
        if status is not None:
            with self._store_for(path, stat.S_ISDIR(status.st_mode)) as store:
                if store is not None:
                    self._keep_all(store, path)

    def count_as_new_if_born_since_the_start(self, given: str) -> None:
        """Another program's lock file or scratch folder is no original, and must not come back."""
        path = _without_following(given)
        if is_born_after(path, self._settings_file):
            with self._store_for(path, os.path.isdir(path)) as store:
                if store is not None and store.was(path) is None:
                    store.add_new(path, self._was_of_new(path, os.path.isdir(path)))

    def remove(self, given: str) -> None:
        path = _without_following(given)
        if is_file_or_link(path):
            with self._store_for(path) as store:
                if store is not None:
                    store.keep_file(path, needs_contents=False)

    def remove_folder(self, given: str) -> None:
        path = _without_following(given)
        if _is_empty_folder(path):
            with self._store_for(path, is_folder=True) as store:
                if store is not None and _is_empty_folder(path):
                    store.keep_folder(path)

    def rename(self, given_source: str, given_target: str) -> None:
        source = _without_following(given_source)
        target = _without_following(given_target)
        status = status_of(source)
        if status is None or source == target:
            return
        is_folder = stat.S_ISDIR(status.st_mode)
        self.keep_whole(source)
        with self._store_for(target, is_folder) as store:
            if store is None:
                return
            if not os.path.lexists(target):
                store.add_new(target, self._was_of_new(target, is_folder))
            elif is_file_or_link(target):
                self._stop_sparing(store, target)
                # The rename may yet fail, and the target must then be as it was.
                store.keep_file(target, needs_contents=True)
            elif _is_empty_folder(target):
                store.keep_folder(target)

    def make_folder(self, given: str) -> None:
        path = _without_following(given)
        parent = os.path.dirname(path)
        if self._standing(path, True) is not Standing.LEFT_ALONE:
            self._make(path, self._was_of_new(path, True), path)
        elif self._standing(parent, True) is Standing.USERS:
            # A new cache must not be set aside with a new folder that it is in.
            self._make(path, Was.ABSENT_AND_STAYS, parent)

    def make_link(self, given: str) -> None:
        path = _without_following(given)
        self._make(path, self._was_of_new(path), os.path.dirname(path))

    def make_temporary(self, given: str) -> None:
        path = _without_following(given)
        self._make(path, Was.TEMPORARY, os.path.dirname(path))

    def _make(self, path: str, was: Was, judged_folder: str) -> None:
        if os.path.lexists(path) or self._standing(judged_folder, True) is Standing.LEFT_ALONE:
            return
        with self._locked_store(path) as store:
            if store is not None and not os.path.lexists(path):
                store.add_new(path, was)

    def _keep_all(self, store: Store, path: str) -> None:
        """A folder comes after all that is in it, since its entry says that nothing else there is old."""
        if self._is_guarded(path):
            raise PermissionError(errno.EPERM, "cutriage keeps the original files in it")
        if is_file_or_link(path):
            store.keep_file(path, needs_contents=True)
        elif os.path.isdir(path) and not store.is_in_a_changed_folder(path):
            for name in os.listdir(path):
                self._keep_all(store, os.path.join(path, name))
            store.keep_folder(path)

    def _stop_sparing(self, store: Store, path: str) -> None:
        """A new file that was first appended to is no log after all."""
        if store.was(path) is Was.ABSENT_AND_STAYS:
            store.add_new(path, self._was_of_new(path))

    def _was_of_new(self, path: str, is_folder: bool = False) -> Was:
        return Was.ABSENT if self._standing(path, is_folder) is Standing.USERS else Was.ABSENT_AND_STAYS

    def _standing(self, path: str, is_folder: bool) -> Standing:
        if self._is_guarded(path):
            return Standing.USERS
        if (path + os.sep).startswith(self._run_folder + os.sep):
            return Standing.LEFT_ALONE
        return self._caches.standing(path, is_folder)

    def _is_guarded(self, path: str) -> bool:
        """Whether it holds originals, or what is needed to put them back."""
        is_ours = any((path + os.sep).startswith(guarded + os.sep) for guarded in self._guarded)
        return is_ours or self._stores.is_in_one_elsewhere(path)

    @contextlib.contextmanager
    def _store_for(self, path: str, is_folder: bool = False) -> Iterator[Store | None]:
        if self._standing(path, is_folder) is Standing.LEFT_ALONE:
            yield None
        else:
            with self._locked_store(path) as store:
                yield store

    @contextlib.contextmanager
    def _locked_store(self, path: str) -> Iterator[Store | None]:
        """Gives nothing if the change is bound to fail."""
        if not os.path.isdir(os.path.dirname(path)):
            yield None
            return
        try:
            if not os.path.exists(self._settings_file):
                raise PermissionError(errno.EPERM, "this process has outlived its run")
            if self._is_guarded(path):
                raise PermissionError(errno.EPERM, "cutriage needs it to put the original files back")
            with self._stores.for_path(path).locked() as store:
                yield store
        except OSError as error:
            reason = error.strerror or str(error)
            note("not-kept", f"{path}: {reason}")
            message = f"cutriage stopped this change, since it could not be undone ({reason})"
            raise OSError(error.errno, message, path) from error


def _path(setting: str) -> str:
    """A path need not be text, so the settings have a character for each of its bytes."""
    return os.fsdecode(setting.encode("latin-1"))


def _without_following(path: str) -> str:
    """The real name of `path` itself, even if it is a link."""
    folder, name = os.path.split(path.rstrip(os.sep) or os.sep)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _can_be_overwritten(path: str, status: os.stat_result) -> bool:
    # A lock is held on the file itself, so another in its place would lock nobody out.
    is_a_lock = path.endswith(".lock") and status.st_size == 0
    return stat.S_ISREG(status.st_mode) and os.access(path, os.W_OK) and not is_a_lock


def _is_empty_folder(path: str) -> bool:
    try:
        return not os.path.islink(path) and not os.listdir(path)
    except OSError:
        return False
