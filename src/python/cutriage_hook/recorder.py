"""Hands PyTorch's flight recorder to the wrapper, over a Unix socket that only this user may read.

A thread sleeps in accept() until the wrapper asks. It needs the GIL to answer. PyTorch's own
_WorkerServer would not, but it hangs or aborts a job whose forked child exits normally.
"""

from __future__ import annotations

import _thread
import json
import os
import socket
import struct
import sys

from cutriage_hook.notes import attempt, note
from cutriage_hook.stacks import answer_with_stacks

# Either of these sizes the recorder. PyTorch warns about the old one from 2.8.
OLD_SIZE_VARIABLE = "TORCH_NCCL_TRACE_BUFFER_SIZE"
SIZE_VARIABLE = "TORCH_FR_BUFFER_SIZE"
ENTRIES = "2000"
# gloo and the legacy NCCL backend have a recorder each. Either may be missing from a release or a build.
DUMP_FUNCTIONS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
# From 2.15, "nccl" means the first of these, and each has a recorder that is asked for by name.
NAMED_BACKENDS = ("nccl2", "nccl-lazy")
PEER_CREDENTIALS = "iII"
SEND_SECONDS = 5

_served_by = 0
_address = ""


def _release() -> tuple[int, int]:
    major, minor = sys.modules["torch"].__version__.split(".")[:2]
    return int(major), int(minor)


def turn_on() -> None:
    """PyTorch records by default only from 2.11. A size that the user has set stays."""
    if _release() >= (2, 11) or OLD_SIZE_VARIABLE in os.environ or SIZE_VARIABLE in os.environ:
        return
    os.environ[SIZE_VARIABLE if _release() >= (2, 8) else OLD_SIZE_VARIABLE] = ENTRIES


def serve(rank: int, world_size: int) -> None:
    """Called for each default process group that this process makes."""
    global _served_by, _address
    if _served_by != os.getpid():
        _served_by = os.getpid()
        _address = f"cutriage-recorder-{os.getpid()}-{os.urandom(8).hex()}"
        # A rank that multiprocessing forked has only its parent's file.
        answer_with_stacks()
        listener = socket.socket(socket.AF_UNIX)
        # The job may have set a default time-out for all sockets.
        listener.settimeout(None)
        listener.bind("\0" + _address)
        listener.listen()
        # Unlike threading's, this thread is not in threading.enumerate(), and nothing waits for it at exit.
        _thread.start_new_thread(attempt, ("flight recorder", lambda: _answer_for_ever(listener)))
    note("process-group", f"{rank} {world_size} {_address}")


def _answer_for_ever(listener: socket.socket) -> None:
    while True:
        connection, _ = listener.accept()
        _answer(connection)


def _answer(connection: socket.socket) -> None:
    with connection:
        size = struct.calcsize(PEER_CREDENTIALS)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, size)
        _pid, user, _group = struct.unpack(PEER_CREDENTIALS, credentials)
        if user == os.geteuid():
            connection.settimeout(SEND_SECONDS)
            attempt("flight recorder", lambda: _send(connection, _recorded()))


def _send(connection: socket.socket, answer: bytes) -> None:
    try:
        # The job may have given SIGPIPE its default action back.
        connection.sendall(answer, socket.MSG_NOSIGNAL)
    except BrokenPipeError:
        # The wrapper gave up while another thread held the GIL.
        pass


def _recorded() -> bytes:
    """`{"members": {GROUP: [RANK...]}, "traces": [TRACE...]}`, less any part that cannot be read."""
    members: dict[str, list[int]] = {}
    attempt("the groups' members", lambda: members.update(_members()))
    native = sys.modules["torch"]._C._distributed_c10d
    traces: list[bytes] = []

    def add_trace(function: str, **arguments: str) -> None:
        attempt("flight recorder", lambda: traces.append(getattr(native, function)(**arguments)))

    for function in DUMP_FUNCTIONS:
        if hasattr(native, function):
            add_trace(function)
    if _release() >= (2, 15):
        for backend in NAMED_BACKENDS:
            add_trace("_dump_fr_trace_json", backend=backend)
    return b'{"members": %s, "traces": [%s]}' % (json.dumps(members).encode(), b",".join(traces))


def _members() -> dict[str, list[int]]:
    """gloo's own trace does not list them."""
    world = sys.modules["torch.distributed.distributed_c10d"]._world
    members = {}
    for group, ranks in list(world.pg_group_ranks.items()):
        if group in world.pg_names:
            members[str(world.pg_names[group])] = sorted(ranks)
    return members
