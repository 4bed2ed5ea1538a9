"""Runs one operation: writes it down, checks it, calls it, waits for its device, and marks it done."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import socket
import sys
import threading
from dataclasses import dataclass
from threading import get_ident, main_thread
from types import FrameType
from typing import Any, Callable

import torch

from cutriage_hook import note
from cutriage_probe import checks, contents, device, ending, overruns, parts, places, provenance
from cutriage_probe.batches import Batch
from cutriage_probe.masking import masked
from cutriage_probe.operators import Operator
from cutriage_probe.parts import Part
from cutriage_probe.record import Record
from cutriage_probe.settings import Settings
from cutriage_probe.values import describe, describe_all

LONGEST_ERROR = 500
MOST_COMPLAINTS = 5
# The field of a call that went into a CUDA graph, and so did not run.
CAPTURED = ',"captured":true'
# A reproducer is run with the job's values of these.
SCRIPTS_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_VISIBLE_DEVICES")
# What `threading.active_count` counts, without its lock.
_threads: dict[int, threading.Thread] = vars(threading)["_active"]


@dataclass
class Call:
    operator: Operator
    # What is written down. It differs from what is passed where an integer is really a pointer.
    args: Any
    kwargs: dict[str, Any]
    caller: FrameType | None
    # Further JSON fields for the entry, each after a comma.
    fields: str = ""


@dataclass
class Begun:
    record: Record
    number: int
    # The call's JSON fields, and the tensors among its arguments.
    entry: str
    tensors: list[Any]
    position: int = 0
    # The CUDA stream to wait for afterwards, if any.
    stream: Any = None
    saved_inputs: str | None = None
    has_bad_value: bool = False


class Recorder:
    def __init__(self, settings: Settings, rank_folder: str) -> None:
        # Until then, each call is only passed on.
        self.is_awake = False
        self._follows_values = settings.lineage
        self._capture = settings.capture
        self._lasting_errors = settings.lasting_errors
        self._rank_folder = rank_folder
        self._numbers = itertools.count()
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._record: Record | None = None
        self._described: set[int] = set()
        self._complaints = 0
        # After a GPU's context has died, every operation fails, and none of them is the cause.
        self._is_stopped = False

    def run(self, call: Call, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        begun = None
        if self.is_awake and not self._is_stopped:
            try:
                begun = self._begin(call)
            except Exception as error:
                self._complain(call, error)
        if begun is None:
            return function(*args, **kwargs)
        followed = None
        if self._follows_values:
            followed = self._follow(
                provenance.before, call.operator, call.args, call.kwargs, begun.tensors, begun.entry
            )
        watch = None
        if call.operator.kind in overruns.WATCHED_KINDS:
            watch = overruns.before(call.operator, call.args, call.kwargs, begun.stream is not None)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            self._failed(begun, error)
            raise
        else:
            if begun.stream is not None or begun.saved_inputs is not None:
                self._succeeded(begun)
            if watch is not None and not self._is_stopped:
                overruns.after(watch, result, begun.record, begun.number)
            if followed is not None:
                self._follow(provenance.after, followed, begun.tensors, result)
        finally:
            begun.record.finish(begun.position)
        return result

    def add_batch(self, batch: Batch, given: Any) -> None:
        self._follow(provenance.add_batch, batch, given)

    def _follow(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """Lets `provenance` look at the job's values. It gives None where it may not, or fails."""
        try:
            with device.VISIT as is_allowed, _Unobserved():
                return action(*arguments) if is_allowed and not self._is_stopped else None
        except Exception as error:
            # The next operation meets a dead context, and says so.
            if not self._is_lasting(error):
                parts.lose(Part.LINEAGE, error)
            return None

    def _begin(self, call: Call) -> Begun | None:
        operator = call.operator
        record = self._record or self._open()
        if operator.number not in self._described:
            self._described.add(operator.number)
            record.add_operator(operator.description())
        number = next(self._numbers)
        tensors: list[Any] = []
        entry = _describe_call(number, call, tensors)

        gpu = None
        if operator.waits_for_device:
            for tensor in tensors:
                if tensor.is_cuda:
                    gpu = tensor.device
                    break
            if gpu is None and operator.kind != "builtin":
                gpu = device.current_gpu()
        if gpu is not None:
            with device.VISIT as is_allowed:
                return self._begin_on_gpu(call, record, number, entry, tensors, gpu if is_allowed else None)
        if device.captures and device.is_capturing():
            entry += CAPTURED
        if operator.rules or operator.kind != "builtin" or self._capture is not None:
            return self._begin_with_contents(call, Begun(record, number, entry, tensors))
        return Begun(record, number, entry, tensors, record.begin(entry))

    def _begin_on_gpu(
        self, call: Call, record: Record, number: int, entry: str, tensors: list[Any], gpu: Any
    ) -> Begun | None:
        """`gpu` is None while the probe must keep off it. The call is then only written down."""
        stream = None
        try:
            if device.is_capturing():
                entry += CAPTURED
            elif gpu is not None:
                stream = torch.cuda.current_stream(gpu)
                device.wait(stream)
        except Exception as error:
            if self._is_lasting(error):
                # A kernel that was launched out of our sight must not be blamed on the next operation.
                self._is_stopped = True
                record.add_lasting_failure(_failure("between-operations", number, error))
                return None
            parts.lose(Part.WAITS, error)
            stream = None
        operator = call.operator
        if stream is not None and (operator.rules or operator.kind != "builtin" or self._capture is not None):
            return self._begin_with_contents(call, Begun(record, number, entry, tensors, stream=stream))
        return Begun(record, number, entry, tensors, record.begin(entry), stream)

    def _begin_with_contents(self, call: Call, begun: Begun) -> Begun:
        operator = call.operator
        entry = begun.entry
        tensors = begun.tensors
        is_captured = self._capture is not None and self._capture.operator == operator.name
        bad_value = None
        try:
            with _Unobserved():
                if operator.rules:
                    arguments = {**dict(zip(operator.parameters, call.args)), **call.kwargs}
                    bad_value = checks.find_bad_value(operator.rules, {**operator.defaults, **arguments})
                # Foreign kernels are few and are the usual suspects, so this often saves a run of the job.
                if is_captured or operator.kind not in ("builtin", "inductor"):
                    entry += f',"ranges":{json.dumps(contents.integer_ranges(tensors))}'
                if is_captured and self._capture is not None and self._capture.save_inputs:
                    path = os.path.join(begun.record.folder, f"inputs-{begun.number}.pt")
                    contents.save(tensors, path)
                    begun.saved_inputs = path
        except Exception as error:
            parts.lose(Part.VALUES, error)
        if bad_value is not None:
            entry += f',"bad_value":{json.dumps(bad_value.description)}'
            if self._follows_values:
                origin = self._follow(provenance.origin_of, bad_value, call.caller, begun.record.folder)
                entry += f',"origin":{json.dumps(origin)}'
        begun.position = begun.record.begin(entry)
        begun.has_bad_value = bad_value is not None
        if bad_value is not None and bad_value.tensor.is_cuda:
            # Some kernels read past the end in silence, so this cannot wait for an error.
            with contextlib.suppress(Exception):
                begun.record.add_lasting_failure(_failure("bad-value", begun.number, None))
        return begun

    def _succeeded(self, begun: Begun) -> None:
        error = None if begun.stream is None or self._is_stopped else self._device_error(begun.stream)
        # The error lasts, so the job meets it where it would have without the probe.
        with contextlib.suppress(OSError, ValueError):
            if error is not None:
                self._is_stopped = True
                begun.record.add_lasting_failure(_failure("device", begun.number, error))
            elif begun.saved_inputs is not None and not self._is_stopped:
                os.remove(begun.saved_inputs)

    def _failed(self, begun: Begun, error: Exception) -> None:
        # An operation that encloses the one that failed sees the same exception.
        if self._is_stopped or hasattr(error, ending.MARK):
            return
        with contextlib.suppress(Exception):
            setattr(error, ending.MARK, begun.number)
            if begun.stream is not None and self._device_error(begun.stream) is not None:
                self._is_stopped = True
                begun.record.add_lasting_failure(_failure("device", begun.number, error))
            else:
                begun.record.add_caught_failure(_failure("raised", begun.number, error), begun.has_bad_value)

    def _device_error(self, stream: Any) -> Exception | None:
        """Waits for a stream, and returns the error that has ended its context, if one has."""
        try:
            with device.VISIT as is_allowed:
                if is_allowed and not device.is_capturing():
                    device.wait(stream)
        except Exception as error:
            if self._is_lasting(error):
                return error
            parts.lose(Part.WAITS, error)
        return None

    def _is_lasting(self, error: Exception) -> bool:
        return any(text in str(error) for text in self._lasting_errors)

    def _open(self) -> Record:
        process: dict[str, object] = {
            "pid": os.getpid(),
            "parent": os.getppid(),
            "main_thread": main_thread().ident,
            "host": socket.gethostname(),
            "python": sys.executable,
            "variables": {name: os.environ[name] for name in SCRIPTS_VARIABLES if name in os.environ},
        }
        try:
            self._record = Record(self._rank_folder, process)
        except OSError:
            self._is_stopped = True
            raise
        return self._record

    def _complain(self, call: Call, error: Exception) -> None:
        self._complaints += 1
        if self._complaints <= MOST_COMPLAINTS:
            note("probe-skipped", f"{call.operator.name}: {type(error).__name__}: {error}")


def _describe_call(number: int, call: Call, tensors: list[Any]) -> str:
    arguments = describe_all(call.args, tensors)
    entry = (
        f'"number":{number},"thread":{get_ident()},"operator":{call.operator.number},'
        f'{places.describe(call.caller)},"arguments":[{arguments}]{call.fields}'
    )
    if call.kwargs:
        keywords = [
            f'{{"name":{json.dumps(name)},"value":{describe(value, tensors)}}}' for name, value in call.kwargs.items()
        ]
        entry += f',"keywords":[{",".join(keywords)}]'
    if len(_threads) > 1:
        entry += ',"other_threads":true'
    if torch.is_inference_mode_enabled():
        entry += ',"inference":true'
    return entry


def _failure(kind: str, number: int, error: Exception | None) -> dict[str, object]:
    failure: dict[str, object] = {"kind": kind, "number": number, "thread": get_ident()}
    if error is not None:
        message = masked(str(error)).strip().partition("\n")[0][:LONGEST_ERROR]
        failure["error"] = {"class": type(error).__name__, "message": message}
    return failure


class _Unobserved:
    """Hides our own tensor operations from the record, from autograd and from the user's modes."""

    def __enter__(self) -> None:
        self._guards = (torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction())
        for guard in self._guards:
            guard.__enter__()
        self._had_gradients = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)

    def __exit__(self, *exception: object) -> None:
        torch._C._set_grad_enabled(self._had_gradients)
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)
