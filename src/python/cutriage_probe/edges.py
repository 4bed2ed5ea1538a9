"""The bytes just outside one end of a storage, before and after a call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

WORD = 8


class Write(NamedTuple):
    """A change that begins at an edge."""

    length: int
    # It begins in the allocation's own padding, which nothing has any business writing.
    is_in_padding: bool


@dataclass
class Edge:
    tensor: Any
    start: int
    end: int
    is_the_end: bool
    # The lowest address of the watched bytes, which reach a little way into the storage too.
    address: int
    before: memoryview
    after: memoryview

    @property
    def boundary(self) -> int:
        return self.end if self.is_the_end else self.start

    @property
    def reach(self) -> int:
        """How many of the watched bytes are outside the storage."""
        return self.address + len(self.before) - self.end if self.is_the_end else self.start - self.address

    def outside(self, distance: int) -> int:
        """The address of a byte outside. The nearest is at distance 0."""
        return self.end + distance if self.is_the_end else self.start - 1 - distance

    def changed_inside(self) -> bool:
        at = self.boundary - self.address
        inside = slice(None, at) if self.is_the_end else slice(at, None)
        return self.before[inside] != self.after[inside]

    def written_bytes(self, within: int, is_innocent: Callable[[int], bool]) -> int:
        """How far out a write goes that begins `within` so many bytes of the storage, and 0 if there is none.

        It ends where two words in a row have no change. `is_innocent` says which changed bytes do not count.
        """
        written = 0
        for distance in range(self.reach):
            if distance >= max(within, written + 2 * WORD if written else 0):
                break
            address = self.outside(distance)
            at = address - self.address
            if self.before[at] != self.after[at] and not is_innocent(address):
                written = distance + 1
        return written

    def word_at(self, address: int) -> tuple[int, int] | None:
        """Its value before and after, if all of it is watched."""
        at = address - self.address
        if not 0 <= at <= len(self.before) - WORD:
            return None
        before, after = self.before[at : at + WORD], self.after[at : at + WORD]
        return int.from_bytes(before, "little"), int.from_bytes(after, "little")
