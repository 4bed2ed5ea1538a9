"""What a case works with: a folder of its own, and commands that end when its time does."""

from __future__ import annotations

import json
import shlex
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from . import processes
from .case import Failed, expect
from .programs import FIXTURES


def read_text(path):
    """A file's text, which is empty if there is no such file yet."""
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return ""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@dataclass
class Run:
    """One command. `exit_code` and `seconds` are there once it has ended."""

    child: subprocess.Popen
    # Its stdout and stderr together.
    output_file: Path
    # cutriage's --out, if the command is cutriage.
    folder: Path
    started: float
    exit_code: int | None = None
    seconds: float | None = None

    def output(self):
        return read_text(self.output_file)

    def last_line(self):
        lines = self.output().strip().splitlines()
        return lines[-1] if lines else "it printed nothing"

    def report(self):
        text = read_text(self.folder / "report.json")
        expect(text, f"cutriage exited {self.exit_code} with no report: {self.last_line()}")
        return json.loads(text)

    def verdict(self):
        """The verdict and its first reason, in words for the summary."""
        report = self.report()
        words = f"{report['verdict']}, exit code {self.exit_code}"
        if report["findings"]:
            first = report["findings"][0]
            return f"{words} ({first['kind']} in {first['kernel']} on ranks {first['ranks']})"
        if report["gaps"]:
            return f"{words} ({report['gaps'][0]['message']})"
        return words

    def first_finding(self):
        findings = self.report()["findings"]
        expect(findings, f"nothing was found: {self.verdict()}")
        return findings[0]


class Workspace:
    """Commands run in `folder`, and all that they print or write there goes into the archive."""

    python = sys.executable

    def __init__(self, case, folder, machine, budget):
        self.folder = folder
        self.machine = machine
        self.budget = budget
        self.seconds = case.seconds
        self.deadline = time.monotonic() + case.seconds
        self.environment = {**machine.environment_for(case), processes.MARK: str(folder)}
        self.children = []

    def fixture(self, name):
        """A file of fixtures/gpu."""
        return FIXTURES / name

    def program(self, name):
        """The program that fixtures/gpu/NAME.cu builds."""
        return self.machine.programs.path(name)

    def torchrun(self, ranks):
        """The words that start a script on several ranks."""
        return ["torchrun", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]

    def accelerate(self, ranks):
        words = ["accelerate", "launch", "--num_processes", ranks, "--num_machines", 1]
        words += ["--mixed_precision", "no", "--dynamo_backend", "no"]
        if ranks > 1:
            words += ["--multi_gpu", "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
        return words

    def cutriage(self, *arguments, subcommand="run", name="run"):
        """Runs `cutriage SUBCOMMAND --out NAME ARGUMENTS...` to its end. Each run of a case needs its own name."""
        return self.finish(self.start_cutriage(*arguments, subcommand=subcommand, name=name))

    def run(self, *command, name):
        """Runs any command to its end, with its output in NAME.txt."""
        return self.finish(self.start(*command, name=name))

    def start_cutriage(self, *arguments, subcommand="run", name="run"):
        return self.start(self.machine.cutriage, subcommand, "--out", self.folder / name, *arguments, name=name)

    def start(self, *command, name):
        self.check_time("was starting " + name)
        words = [str(word) for word in command]
        with open(self.folder / "commands.txt", "a") as commands:
            print(f"{name}: {shlex.join(words)}", file=commands)
        output_file = self.folder / f"{name}.txt"
        with open(output_file, "wb") as output:
            try:
                child = subprocess.Popen(
                    words,
                    cwd=self.folder,
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                raise Failed(f"cannot start {words[0]}: {error.strerror}") from error
        self.children.append(child)
        return Run(child, output_file, self.folder / name, time.monotonic())

    def finish(self, run):
        self.wait_until(lambda: run.child.poll() is not None, f"{run.folder.name} to end")
        run.exit_code = run.child.returncode
        run.seconds = time.monotonic() - run.started
        return run

    def wait_until(self, condition, what):
        while not condition():
            self.check_time(f"waited for {what}")
            time.sleep(0.02)

    def check_time(self, doing):
        if self.budget.interrupted:
            raise Failed(f"the suite was interrupted while it {doing}")
        if self.budget.is_spent():
            raise Failed(f"the suite's budget ran out while it {doing}")
        if time.monotonic() > self.deadline:
            raise Failed(f"its limit of {self.seconds} s passed while it {doing}")

    def close(self):
        processes.end_all(self.children, self.folder, self.budget.end_of_grace())
