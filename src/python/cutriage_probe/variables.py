"""Reads a caller's variables without keeping them alive."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

CO_OPTIMIZED = 1
# The frame's, our variable's and getrefcount's own.
OUR_REFERENCES = 3


def local_variables(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    copy = dict(snapshot)
    # Before Python 3.13 the frame keeps the snapshot, so `del tensor` would no longer free the tensor.
    # It is left alone if the function holds it too, through `locals()`, or a debugger may write it back.
    is_snapshot = sys.version_info < (3, 13) and frame.f_code.co_flags & CO_OPTIMIZED
    if is_snapshot and sys.getrefcount(snapshot) <= OUR_REFERENCES and frame.f_trace is None:
        snapshot.clear()
    return copy
