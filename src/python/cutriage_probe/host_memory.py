"""The main memory around a tensor. Most of it is the heap, where malloc and its other users change bytes all the time."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct

from cutriage_probe.edges import WORD, Edge, Write

# glibc puts a word with the chunk's size and these flags before each allocation, which it aligns to 16 bytes.
ALIGNMENT = 16
PREVIOUS_IN_USE = 1
MAPPED_BY_ITSELF = 2
FLAGS = 7
SIZES = range(ALIGNMENT, 1 << 40, ALIGNMENT)
MOST_PADDING = 128
# Python's own allocator packs objects of up to 512 bytes into pools, with nothing between them.
LARGEST_OBJECT = 512
POOL_SIZES = (16 << 10, 4 << 10)
POOL_HEADER = struct.Struct("<36xI4xI")


class HostMemory:
    def room(self, start: int, end: int) -> tuple[int, int]:
        """The addresses around a storage that may be read. Here a read simply stops where nothing is mapped."""
        return 0, 1 << 63

    def read(self, address: int, into: memoryview) -> int:
        return _read(address, into)

    def write_at(self, edge: Edge) -> Write | None:
        def is_mallocs_own(address: int) -> bool:
            values = edge.word_at(address - address % WORD) if address % ALIGNMENT >= WORD else None
            return values is not None and _is_change_of_header(*values)

        if edge.tensor.untyped_storage().resizable():
            # PyTorch allocated it, so what lies beyond its padding could be anything.
            padding = _padding(edge)
            length = edge.written_bytes(padding, is_mallocs_own) if padding else 0
            return Write(length, is_in_padding=True) if length else None
        length = edge.written_bytes(edge.tensor.element_size(), is_mallocs_own)
        return Write(length, is_in_padding=False) if length and _is_inside_one_buffer(edge) else None

    def could_be_anothers(self, edge: Edge, results: list[tuple[int, int]]) -> bool:
        return False


def _read(address: int, into: memoryview) -> int:
    """Unlike a pointer, this cannot crash."""
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        os.lseek(memory, address, os.SEEK_SET)
        return os.readv(memory, [into])
    except OSError:
        return 0
    finally:
        os.close(memory)


def _bytes_at(address: int, length: int) -> bytearray:
    """Zeros where nothing is mapped."""
    content = bytearray(length)
    _read(address, memoryview(content))
    return content


def _is_change_of_header(before: int, after: int) -> bool:
    """Whether malloc could have made it, by splitting, joining or freeing a chunk beside one that is in use."""
    if before & ~FLAGS not in SIZES or after & ~FLAGS not in SIZES:
        return False
    is_resized = before & FLAGS == after & FLAGS and before & (PREVIOUS_IN_USE | MAPPED_BY_ITSELF) == PREVIOUS_IN_USE
    return is_resized or before ^ after == PREVIOUS_IN_USE


def _padding(edge: Edge) -> int:
    """How many bytes outside are the chunk's own, with the header there. None are under another allocator."""
    saved = edge.word_at(edge.start - WORD)
    header = saved[0] if saved else int.from_bytes(_bytes_at(edge.start - WORD, WORD), "little")
    spare = _usable_bytes(header) - (edge.end - edge.start)
    is_mapped = header & MAPPED_BY_ITSELF
    if edge.start % ALIGNMENT or not 0 <= spare < MOST_PADDING + (mmap.PAGESIZE if is_mapped else 0):
        return 0
    if not edge.is_the_end:
        return WORD
    return spare if is_mapped else spare + WORD


def _usable_bytes(header: int) -> int:
    size = header & ~FLAGS
    if size not in SIZES:
        return -1
    return size - (2 * WORD if header & MAPPED_BY_ITSELF else WORD)


def _is_inside_one_buffer(edge: Edge) -> bool:
    """For memory that came from NumPy, a file or the like: whether the next byte is of the same allocation."""
    if not _has_glibcs_malloc() or _is_in_a_pool_of_objects(edge):
        return False
    return edge.boundary % mmap.PAGESIZE != 0 or _is_inside_one_mapping(edge.boundary)


@functools.lru_cache(maxsize=None)
def _has_glibcs_malloc() -> bool:
    """Others put nothing between two allocations, so a call's own scratch space could pass for an overrun."""
    ours = ctypes.cast(ctypes.CDLL(None).malloc, ctypes.c_void_p).value
    return ours == ctypes.cast(ctypes.CDLL("libc.so.6").malloc, ctypes.c_void_p).value


def _is_in_a_pool_of_objects(edge: Edge) -> bool:
    """Whether the storage reaches this end of one of Python's small objects."""
    for pool_size in POOL_SIZES:
        pool = edge.start - edge.start % pool_size
        size_class, last_offset = POOL_HEADER.unpack(_bytes_at(pool, POOL_HEADER.size))
        object_size = (size_class + 1) * ALIGNMENT
        if object_size <= LARGEST_OBJECT and last_offset == pool_size - object_size:
            return bool((edge.boundary - pool - POOL_HEADER.size) % object_size == 0)
    return False


def _is_inside_one_mapping(boundary: int) -> bool:
    """Linux joins private mappings that have no file, however unrelated they are."""
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            addresses, _access, _offset, _device, _inode, *name = line.split()
            lowest, highest = (int(address, 16) for address in addresses.split(b"-"))
            if lowest < boundary < highest:
                return bool(name)
    return False
