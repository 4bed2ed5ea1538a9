#!/usr/bin/env python3
"""Starts ranks as torchrun does, for tests that only need some ranks. `tests/run` uses the real one instead.

Each rank leads a session of its own. A signal is passed on to all of them, and the first to fail ends the others.
"""

import argparse
import os
import signal
import subprocess
import sys
import time

POLL_SECONDS = 0.1
SECONDS_BEFORE_KILL = 30


def read_options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--nproc-per-node", type=int, default=1)
    parser.add_argument("--nnodes", type=int, default=1)
    parser.add_argument("--node-rank", type=int, default=0)
    parser.add_argument("--master-addr", default="127.0.0.1")
    parser.add_argument("--master-port", default="29500")
    parser.add_argument("--no-python", action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args()


def start_rank(options, local_rank):
    variables = {
        "RANK": str(options.node_rank * options.nproc_per_node + local_rank),
        "WORLD_SIZE": str(options.nnodes * options.nproc_per_node),
        "LOCAL_RANK": str(local_rank),
        "LOCAL_WORLD_SIZE": str(options.nproc_per_node),
        "GROUP_RANK": str(options.node_rank),
        "MASTER_ADDR": options.master_addr,
        "MASTER_PORT": options.master_port,
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": "0",
    }
    command = options.command
    if not options.no_python:
        command = [os.environ.get("PYTHON_EXEC", sys.executable), "-u", *command]
    return subprocess.Popen(command, env={**os.environ, **variables}, start_new_session=True)


def end_ranks(ranks, number):
    for rank in ranks:
        if rank.poll() is None:
            os.killpg(rank.pid, number)
    deadline = time.monotonic() + SECONDS_BEFORE_KILL
    for rank in ranks:
        try:
            rank.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            os.killpg(rank.pid, signal.SIGKILL)
            rank.wait()


def main():
    options = read_options()
    received = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: received.append(number))
    ranks = [start_rank(options, local_rank) for local_rank in range(options.nproc_per_node)]
    while True:
        time.sleep(POLL_SECONDS)
        codes = [rank.poll() for rank in ranks]
        if received:
            end_ranks(ranks, received[0])
            return 1
        if any(codes):
            end_ranks(ranks, signal.SIGTERM)
            return 1
        if None not in codes:
            return 0


sys.exit(main())
