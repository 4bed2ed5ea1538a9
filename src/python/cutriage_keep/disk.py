"""Small steps on the disk. They call `os` directly, so that the audit hook knows them for our own."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct

COPIED_AT_ONCE = 1 << 30
AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
STATX_BTIME = 0x800
# Of `struct statx`: the fields that are filled in, and the time of birth in seconds and nanoseconds.
STATX = struct.Struct("=I76xqI164x")


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def is_file_or_link(path: str) -> bool:
    return os.path.islink(path) or os.path.isfile(path)


def is_born_after(path: str, other: str) -> bool:
    """False unless that is sure. Another file system may have another clock."""
    status, birth, others_birth = status_of(path), _birth_of(path), _birth_of(other)
    if status is None or birth is None or others_birth is None:
        return False
    return status.st_dev == os.stat(other).st_dev and birth > others_birth


def _birth_of(path: str) -> tuple[int, int] | None:
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    answer = ctypes.create_string_buffer(STATX.size)
    if statx is None or statx(AT_FDCWD, os.fsencode(path), AT_SYMLINK_NOFOLLOW, STATX_BTIME, answer) != 0:
        return None
    fields, seconds, nanoseconds = STATX.unpack(answer.raw)
    return (seconds, nanoseconds) if fields & STATX_BTIME else None


def make_private_folders(folder: str) -> None:
    if not os.path.isdir(folder):
        make_private_folders(os.path.dirname(folder))
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def can_rename_between(one: str, other: str) -> bool:
    """Two mounts of one device do not allow it either. Linux says so before it looks for the file."""
    if os.stat(one).st_dev != os.stat(other).st_dev:
        return False
    name = f".cutriage-{os.urandom(8).hex()}"
    try:
        os.rename(os.path.join(one, name), os.path.join(other, name))
    except OSError as error:
        return error.errno != errno.EXDEV
    return True


def replace_with_copy(source: str, target: str, scratch_folder: str, *, with_contents: bool) -> None:
    """`target` is whole or as it was, whenever the process dies."""
    partial = os.path.join(scratch_folder, f"partial-{os.urandom(8).hex()}")
    try:
        if os.path.islink(source):
            os.symlink(os.readlink(source), partial)
        else:
            _copy(source, partial, with_contents)
        os.rename(partial, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def _copy(source: str, target: str, with_contents: bool) -> None:
    status = os.stat(source)
    with open(target, "xb", buffering=0) as copy:
        if with_contents:
            with open(source, "rb", buffering=0) as original:
                while os.sendfile(copy.fileno(), original.fileno(), None, COPIED_AT_ONCE):
                    pass
    # Not every file system or user may set these.
    with contextlib.suppress(OSError):
        os.chown(target, status.st_uid, status.st_gid)
    with contextlib.suppress(OSError):
        os.chmod(target, stat.S_IMODE(status.st_mode))
        if with_contents:
            os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
