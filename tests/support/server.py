#!/usr/bin/env python3
"""A server with vLLM's shape and wording: a front end, an engine and its workers, each a process.

    server.py serve [MODEL] [--port N] [--tensor-parallel-size N] [ANY OTHER OPTION...]
    server.py send [--port N] [--requests N]      a client, which fails unless each request gets a 200

These variables plant trouble:

    SERVER_FAILS_AT      The last worker fails in this request, counted from 1. With 0, it fails while it starts.
    SERVER_FAILURE       `fault` (the default) or `exception`. A fault goes to the stand-in, or to a core dump.
    SERVER_DUMP_SECONDS  Writing that dump takes this long.
    SERVER_CURE          There is no failure if this is among the arguments, or among the variables as NAME=VALUE.
    SERVER_RACES_AT      The last worker has a race in this request, and goes on.
    SERVER_THEN          What the front end does after a failure: `exits` (the default) with 0, as vLLM's does;
                         `refuses` every request; or `hangs` in each, while /health still answers 200.
    SERVER_QUIRK         `never-ready`, or `ignores-term`.
"""

import argparse
import http.client
import multiprocessing
import os
import signal
import socketserver
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
ERROR = "CUDA error: an illegal memory access was encountered"
KERNEL = "lookup_tokens"
FORK = multiprocessing.get_context("fork")


def log(name, text, level="ERROR"):
    prefix = f"({name} pid={os.getpid()}) {level} 01-05 10:00:00 [server.py:1] "
    os.write(2, "".join(f"{prefix}{line}\n" for line in text.splitlines()).encode())


def gpu(*words):
    subprocess.run([SUPPORT / "gpu", *words], check=True)


def is_cured():
    settings = [f"{name}={value}" for name, value in os.environ.items()]
    return os.environ.get("SERVER_CURE") in sys.argv + settings


def execute_model(number):
    if os.environ.get("SERVER_RACES_AT") == str(number):
        gpu("race", "tiles")
    if os.environ.get("SERVER_FAILS_AT") != str(number) or is_cured():
        return
    if os.environ.get("SERVER_FAILURE") == "exception":
        raise ValueError("the batch is too long")
    if os.environ.get("CUDA_COREDUMP_FILE"):
        seconds = os.environ.get("SERVER_DUMP_SECONDS", "0")
        subprocess.run([sys.executable, SUPPORT / "make_core.py", "fault", "--seconds", seconds], check=True)
        os._exit(128 + signal.SIGABRT)
    gpu("fault", KERNEL)
    raise RuntimeError(ERROR)


def work(rank, is_last, engine):
    gpu("ok")
    while True:
        number = engine.recv()
        try:
            if is_last:
                execute_model(number)
        except (RuntimeError, ValueError):
            log(f"Worker_TP{rank}", f"WorkerProc hit an exception.\n{traceback.format_exc()}")
            os._exit(1)
        engine.send(number)


def start(target, *arguments):
    """Returns a new process, and the pipe to it."""
    ours, theirs = FORK.Pipe()
    process = FORK.Process(target=target, args=(*arguments, theirs))
    process.start()
    theirs.close()
    return process, ours


def run_engine(size, front_end):
    workers = [start(work, rank, rank == size - 1) for rank in range(size)]

    def stop(*_):
        for process, _ in workers:
            process.terminate()
        for process, _ in workers:
            process.join()
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    while True:
        number = front_end.recv()
        for rank, (_, pipe) in enumerate(workers):
            pipe.send(number)
            try:
                pipe.recv()
            except EOFError:
                log("EngineCore", f"Worker proc VllmWorker-{rank} died unexpectedly, shutting down executor.")
                log("EngineCore", "EngineCore encountered a fatal error.")
                stop()
        front_end.send(number)


class FrontEnd(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, port, size):
        self.engine, self.pipe = start(run_engine, size)
        self.lock = threading.Lock()
        self.steps = 0
        self.is_dead = False
        if not self.step():
            log("APIServer", "RuntimeError: Engine core initialization failed. See root cause above.")
            sys.exit(1)
        super().__init__(("127.0.0.1", port), Handler)

    def step(self):
        with self.lock:
            try:
                self.pipe.send(self.steps)
                self.steps = self.pipe.recv() + 1
            except (EOFError, OSError):
                self.is_dead = True
        return not self.is_dead

    def stop(self, *_):
        log("APIServer", "Shutting down", "INFO")
        self.engine.terminate()
        self.engine.join()
        # uvicorn too ends with the signal that it caught.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)


class Handler(BaseHTTPRequestHandler):
    then = os.environ.get("SERVER_THEN", "exits")

    def answer(self, status):
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_GET(self):
        is_down = self.server.is_dead and self.then != "hangs"
        if self.path != "/health":
            self.answer(404)
        else:
            self.answer(503 if is_down or os.environ.get("SERVER_QUIRK") == "never-ready" else 200)

    def do_POST(self):
        if self.server.step():
            self.answer(200)
        elif self.then == "hangs":
            threading.Event().wait()
        elif self.then == "refuses":
            self.answer(500)
        else:
            log("APIServer", "AsyncLLM output_handler failed.")
            os._exit(0)

    def log_message(self, form, *values):
        log("APIServer", form % values, "INFO")


def serve(options):
    server = FrontEnd(options.port, options.tensor_parallel_size)
    ignores_term = os.environ.get("SERVER_QUIRK") == "ignores-term"
    signal.signal(signal.SIGTERM, signal.SIG_IGN if ignores_term else server.stop)
    log("APIServer", f"Starting vLLM server on http://127.0.0.1:{options.port}", "INFO")
    server.serve_forever()


def send(options):
    for number in range(1, options.requests + 1):
        connection = http.client.HTTPConnection("127.0.0.1", options.port)
        connection.request("POST", "/v1/completions")
        status = connection.getresponse().status
        print(f"request {number} got {status}", flush=True)
        if status != 200:
            sys.exit(22)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("command", choices=["serve", "send"])
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--tensor-parallel-size", type=int, default=2)
    parser.add_argument("--requests", type=int, default=3)
    options, _ = parser.parse_known_args()
    {"serve": serve, "send": send}[options.command](options)
