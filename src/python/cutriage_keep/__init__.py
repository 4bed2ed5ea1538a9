"""Keeps the user's files safe from a rerun of the job. cutriage puts them back when the attempt is over.

This hears of each change before it is made, from Python's audit events and from the compiled writers in
profiles/keeping.toml. programs.py does the same for `rm` and its kin. Unlike the rest of the hook this may raise into
the job: a file that cannot be kept is not changed.
"""

from __future__ import annotations

import functools
import json
import os
import sys
from typing import Any, Callable

from cutriage_hook import after_import, attempt, note
from cutriage_keep.changes import Changes

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# What an audit event has in place of a folder's descriptor.
NO_FOLDER = -1


def start(settings_file: str) -> None:
    settings = read_settings(settings_file)
    changes = Changes(settings, settings_file)
    # For program.sh, since the `python3` on PATH may be too old.
    os.environ["CUTRIAGE_KEEPING_PYTHON"] = sys.executable or ""
    _listen(changes)
    _watch_os_open(changes)
    for writer in settings["rules"]["writers"]:
        after_import(writer["module"], functools.partial(_attempt_writer, changes, writer))
    note("keeping")


def read_settings(settings_file: str) -> Any:
    with open(settings_file, encoding="utf-8") as file:
        return json.load(file)


def _listen(changes: Changes) -> None:
    def opening(path: Any, _mode: object, flags: int) -> None:
        if flags & WRITING and not isinstance(path, int):
            # An opener may open a namesake in another folder, so this file must stay whole.
            changes.open(_absolute(path), flags & ~os.O_TRUNC if _caller_has_an_opener() else flags)

    def truncating(path: Any, length: int) -> None:
        # A descriptor was dealt with when it was opened.
        if not isinstance(path, int):
            changes.open(_absolute(path), os.O_WRONLY if length else os.O_TRUNC)

    def renaming(source: Any, target: Any, source_folder: int, target_folder: int) -> None:
        changes.rename(_absolute(source, source_folder), _absolute(target, target_folder))

    handlers: dict[str, Callable[..., None]] = {
        "open": opening,
        "os.truncate": truncating,
        "os.rename": renaming,
        "os.remove": lambda path, folder: changes.remove(_absolute(path, folder)),
        "os.rmdir": lambda path, folder: changes.remove_folder(_absolute(path, folder)),
        "os.mkdir": lambda path, _mode, folder: changes.make_folder(_absolute(path, folder)),
        "os.symlink": lambda _source, path, folder: changes.make_link(_absolute(path, folder)),
        "os.link": lambda _source, path, _source_folder, folder: changes.make_link(_absolute(path, folder)),
        "tempfile.mkstemp": lambda path: changes.make_temporary(_absolute(path)),
        "tempfile.mkdtemp": lambda path: changes.make_temporary(_absolute(path)),
    }

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in handlers and not _is_own_call():
            handlers[event](*arguments)

    sys.addaudithook(hear)


def _is_own_call() -> bool:
    """Whether this package called the caller. A flag would not do, since a signal's handler may save while it is set."""
    frame = sys._getframe(1).f_back
    return frame is not None and frame.f_globals.get("__package__") == __name__


def _caller_has_an_opener() -> bool:
    """The audit event does not say, but a function's constants hold the keywords of its calls."""
    caller = sys._getframe(2).f_back
    constants = caller.f_code.co_consts if caller is not None else ()
    return any(isinstance(names, tuple) and "opener" in names for names in constants)


def _absolute(path: Any, folder: int | None = None) -> str:
    name = os.fsdecode(path)
    if os.path.isabs(name):
        return name
    if folder is None or folder == NO_FOLDER:
        return os.path.join(os.getcwd(), name)
    return os.path.join(os.readlink(f"/proc/self/fd/{folder}"), name)


def _watch_os_open(changes: Changes) -> None:
    """Its audit event leaves out `dir_fd`, and so may name the wrong file."""
    real_open = os.open

    class Open:
        """Like the real one, and unlike a Python function, it never binds as a method."""

        __name__ = "open"

        def __call__(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
            if flags & WRITING and not _is_own_call():
                changes.open(_absolute(path, dir_fd), flags)
            return real_open(path, flags, mode, dir_fd=dir_fd)

    os.open = Open()
    os.supports_dir_fd.add(os.open)


def _attempt_writer(changes: Changes, writer: dict[str, Any], module: object) -> None:
    attempt("keeping files", lambda: _watch_writer(changes, writer, module))


def _watch_writer(changes: Changes, writer: dict[str, Any], module: object) -> None:
    *holders, name = writer["function"].split(".")
    holder = functools.reduce(getattr, holders, module)
    real = getattr(holder, name)
    position = writer["position"]

    @functools.wraps(real)
    def write(*args: Any, **kwargs: Any) -> Any:
        path = args[position] if position < len(args) else kwargs.get(writer["keyword"])
        if isinstance(path, (str, bytes, os.PathLike)):
            changes.save(_absolute(path))
        return real(*args, **kwargs)

    setattr(holder, name, write)
