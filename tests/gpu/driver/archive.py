"""Packs what the tools wrote into one archive that is small enough to send."""

from __future__ import annotations

import contextlib
import io
import os
import tarfile
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path

NAME = "gpu-suite"
# The promise is 16 MB. The rest is for the summary, and for the error in adding up files packed one by one.
ROOM = 15_000_000
# A generous size for a member's packed header.
HEADER = 300
# What is kept of each end of a file that does not fit.
END = 50_000
# A larger file would take too long to pack, however small it became.
LARGEST = 300_000_000
SUMMARIES = ("summary.txt", "summary.json")


@dataclass
class Contents:
    whole: list[Path] = field(default_factory=list)
    # For some of the files that are left out, their first and last bytes.
    ends: dict[Path, bytes] = field(default_factory=dict)
    left_out: list[Path] = field(default_factory=list)


def files_by_size(out):
    """The plain files in the cases' folders. Hidden folders hold only cutriage's own Python, and caches."""
    sizes = {}
    for folder, folders, names in os.walk(out):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            file = Path(folder, name)
            if file.parent != out and file.is_file() and not file.is_symlink():
                sizes[file] = file.stat().st_size
    return sorted(sizes, key=sizes.get)


def packed_size(file, room, deadline):
    """None if the file does not fit in `room`, or there is no time to find out."""
    if file.stat().st_size > LARGEST:
        return None
    packer = zlib.compressobj()
    size = HEADER
    with open(file, "rb") as source:
        while chunk := source.read(1 << 20):
            size += len(packer.compress(chunk))
            if size > room or (source.tell() >= 1 << 20 and time.monotonic() > deadline):
                return None
    size += len(packer.flush())
    return size if size <= room else None


def ends_of(file):
    with open(file, "rb") as source:
        first = source.read(END)
        source.seek(max(file.stat().st_size - END, len(first)))
        return first + b"\n[... the middle of this file is left out ...]\n" + source.read(END)


def choose(out, packing_ends):
    """Takes the small files first, so that one huge file cannot push the others out."""
    # Writing the archive packs each file a second time.
    deadline = (time.monotonic() + packing_ends) / 2
    contents = Contents()
    room = ROOM
    for file in files_by_size(out):
        name = file.relative_to(out)
        size = None
        with contextlib.suppress(OSError):
            size = packed_size(file, room, deadline)
        if size is not None:
            contents.whole.append(name)
            room -= size
            continue
        contents.left_out.append(name)
        with contextlib.suppress(OSError):
            ends = ends_of(file)
            size = HEADER + len(zlib.compress(ends))
            if size <= room:
                contents.ends[name] = ends
                room -= size
    return contents


def write(out, contents):
    packed = out / f"{NAME}.tar.gz"
    with tarfile.open(packed, "w:gz", compresslevel=6, format=tarfile.GNU_FORMAT) as archive:
        for name in [*SUMMARIES, *contents.whole]:
            archive.add(out / name, f"{NAME}/{name}")
        for name, ends in contents.ends.items():
            member = tarfile.TarInfo(f"{NAME}/{name}.ends")
            member.size = len(ends)
            archive.addfile(member, io.BytesIO(ends))
    return packed
