"""Where in the user's program an operation was called: the line, the module, and in backward the forward line."""

from __future__ import annotations

import functools
import json
import os
import sys
import threading
import weakref
from types import CodeType, FrameType
from typing import Any, Callable

import torch

from cutriage_probe import modules, parts
from cutriage_probe.ownership import is_users_file
from cutriage_probe.parts import Part

MOST_PLACES = 50_000
# Forward places are kept for between one and two times this many autograd nodes in each thread.
MOST_NODES = 200_000

# Until `follow_modules` and `follow_autograd` have found these, no call is in a module or in backward.
_module_call: CodeType | None = None
_module_globals: dict[str, Any] | None = None
_backward_calls: tuple[CodeType, ...] = ()
_current_node: Callable[[], Any] = lambda: None
_next_node_number: Callable[[], int] = lambda: 0
_texts: dict[tuple[str | None, int, str, str | None], str] = {}


class ForwardPlaces:
    """Where one thread made each autograd node. PyTorch numbers the nodes by thread."""

    def __init__(self) -> None:
        self.newest: int | None = None
        self.recent: dict[int, str] = {}
        self.older: dict[int, str] = {}

    def add(self, number: int, place: str) -> None:
        if len(self.recent) >= MOST_NODES:
            self.older = self.recent
            self.recent = {}
        self.recent[number] = place
        self.newest = number

    def get(self, number: int) -> str | None:
        return self.recent.get(number) or self.older.get(number)


_all_threads: weakref.WeakSet[ForwardPlaces] = weakref.WeakSet()


class ThisThread(threading.local):
    def __init__(self) -> None:
        self.places = ForwardPlaces()
        _all_threads.add(self.places)


_this_thread = ThisThread()


def follow_modules() -> None:
    global _module_call, _module_globals
    _module_call = torch.nn.Module._call_impl.__code__
    _module_globals = torch.nn.Module._call_impl.__globals__


def follow_autograd() -> None:
    global _backward_calls, _current_node, _next_node_number
    _backward_calls = (torch.autograd.backward.__code__, torch.autograd.grad.__code__)
    _next_node_number = torch._C._autograd._get_sequence_nr
    _current_node = torch._C._current_autograd_node


def describe(frame: FrameType | None) -> str:
    """The JSON fields that say where the call in `frame` came from."""
    place = _place(frame)
    try:
        own = _this_thread.places
        # Autograd makes an operation's node just before the probe sees the operation.
        number = _next_node_number() - 1
        if number != own.newest:
            own.add(number, place if torch.is_grad_enabled() else _place_of_apply(frame, place))
        node = _current_node()
        if node is not None:
            forward = _forward_place(node, own) or "null"
            return f'"place":{place},"backward":{{"node":{json.dumps(node.name())},"forward":{forward}}}'
    except Exception as error:
        parts.lose(Part.BACKWARD, error)
    return f'"place":{place}'


def _place(frame: FrameType | None) -> str:
    file = None
    line = 0
    function = ""
    calls = []
    # Each look at a frame's code calls the audit hook that keeps the user's files, and a look at its globals does not.
    module_globals = _module_globals
    while frame is not None:
        if frame.f_globals is module_globals:
            if frame.f_code is _module_call:
                calls.append(frame)
        elif file is None:
            code = frame.f_code
            if is_users_file(code.co_filename, frame):
                file = code.co_filename
                line = frame.f_lineno
                function = code.co_name
        frame = frame.f_back
    try:
        key = (file, line, function, modules.path_of(calls) if calls else None)
    except Exception as error:
        parts.lose(Part.MODULES, error)
        key = (file, line, function, None)
    return _texts.get(key) or _new_text(key)


def _new_text(key: tuple[str | None, int, str, str | None]) -> str:
    file, line, function, module = key
    if len(_texts) >= MOST_PLACES:
        _texts.clear()
    fields: dict[str, object] = {"module": module}
    if file is not None:
        fields.update(file=file if file.startswith("<") else os.path.abspath(file), line=line, function=function)
    text = _texts[key] = json.dumps(fields, separators=(",", ":"))
    return text


def _place_of_apply(frame: FrameType | None, otherwise: str) -> str:
    """The node of an `autograd.Function` belongs to the line that applied it, not to a line inside it."""
    while frame is not None:
        if _is_forward_of_a_function(frame.f_code):
            return _place(frame.f_back)
        frame = frame.f_back
    return otherwise


@functools.lru_cache(maxsize=MOST_PLACES)
def _is_forward_of_a_function(code: CodeType) -> bool:
    """From PyTorch 2.14, `apply` is written in C, so `forward` is the only frame that shows such a call."""
    waiting: list[Any] = [torch.autograd.Function]
    while waiting:
        function = waiting.pop()
        if getattr(getattr(function, "forward", None), "__code__", None) == code:
            return True
        waiting += function.__subclasses__()
    return False


def _forward_place(node: Any, own: ForwardPlaces) -> str | None:
    number = node._sequence_nr()
    ours = own.get(number)
    others = {places.get(number) for places in list(_all_threads) if places is not own} - {None}
    # A GPU's backward thread has nodes of its own only where it runs a checkpointed block again.
    if ours is not None and (not others or _started_this_backward()):
        return ours
    return others.pop() if len(others) == 1 else None


def _started_this_backward() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code in _backward_calls:
            return True
        frame = frame.f_back
    return False
