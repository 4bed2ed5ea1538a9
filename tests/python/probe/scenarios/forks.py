"""Runs each scenario in a fork, so that one start of PyTorch serves many crashes."""

import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

TIME_LIMIT_SECONDS = 300
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def run_all():
    for function in SCENARIOS:
        folder = Path("results", function.__name__)
        folder.mkdir(parents=True)
        pid = os.fork()
        if pid == 0:
            run_one(function, folder)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        (folder / "status").write_text(str(status))
        notes = Path("python-notes.tsv").read_text().splitlines(keepends=True)
        (folder / "notes").write_text("".join(line for line in notes if line.startswith(f"{pid}\t")))
        for record in Path("probe").glob(f"{pid}-*"):
            shutil.move(record, folder / "record")


def run_one(function, folder):
    signal.alarm(TIME_LIMIT_SECONDS)
    output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    status = 0
    try:
        (folder / "result").write_text(json.dumps(function()))
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    os._exit(status)
