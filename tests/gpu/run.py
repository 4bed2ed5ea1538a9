#!/usr/bin/env python3
"""The GPU suite: planted bugs, healthy jobs, and questions that only a GPU can answer.

It needs a GPU, a built cutriage and nvcc, but no cargo or network. Run it with the Python that has PyTorch and the
other frameworks; a case whose package is missing is skipped. It leaves summary.txt, and one archive of all that the
tools wrote. To add a case, see tests/gpu/driver/case.py.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from driver import archive, schedule
from driver.budget import Budget
from driver.case import CannotStart, all_cases, chosen_cases
from driver.machine import find_machine
from driver.programs import Programs
from driver.summary import Summary

CASES = Path(__file__).resolve().parent / "cases"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add(
        "only", nargs="*", metavar="CASE", help="run only these: a name, a group such as `healthy`, or a pattern with *"
    )
    add("--list", action="store_true", help="print the cases' names, and run nothing")
    add("--cutriage", help="the binary to test (default: the one on PATH, or else this checkout's release build)")
    add("--out", type=Path, help="a new folder for the results (default: gpu-suite-DATE-TIME)")
    add("--budget", type=float, default=470, metavar="SECONDS", help="the time for everything (default: %(default)s)")
    add("--workers", type=int, help="cases that run at once (default: from the cores and the GPU's memory)")
    add("--programs", type=Path, metavar="FOLDER", help="where the CUDA programs are built, or already were")
    add("--build-only", action="store_true", help="only build them there, for a GPU machine that has no nvcc")
    add("--cpu", action="store_true", help="rehearse what the simulated device cannot run, on the CPU")
    add("--cases", type=Path, default=CASES, metavar="FOLDER", help="read the cases from this folder")
    arguments = parser.parse_args()
    if arguments.build_only and not arguments.programs:
        parser.error("--build-only needs --programs FOLDER")
    if arguments.budget <= 0 or (arguments.workers is not None and arguments.workers < 1):
        parser.error("--budget and --workers must be more than 0")
    return arguments


def claim_folder(wanted):
    out = (wanted or Path(time.strftime("gpu-suite-%Y-%m-%d-%H%M%S"))).resolve()
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise CannotStart(f"{out} is not empty. Give --out a new folder")
    except OSError as error:
        raise CannotStart(f"cannot use {out}: {error.strerror}. Give --out another folder") from error
    return out


def run_suite(arguments, cases, scratch):
    budget = Budget(arguments.budget)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a hang-up must stay ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: budget.interrupt())

    machine = find_machine(arguments.cutriage, arguments.programs or scratch / "programs", scratch, arguments.cpu)
    out = claim_folder(arguments.out)
    workers = arguments.workers or machine.workers()
    summary = Summary(out, f"{machine.describe()}; {workers} at once", cases)
    schedule.run_all(cases, machine, budget, summary, workers)

    contents = archive.choose(out, budget.packing_ends)
    summary.finish(budget.elapsed(), contents.left_out)
    packed = archive.write(out, contents)
    print(f"The summary is {out / 'summary.txt'}, and all the raw output is in {packed}.")
    return 0 if summary.passed() else 1


def main():
    arguments = parse_arguments()
    if arguments.build_only:
        Programs(arguments.programs, dict(os.environ), capability=None).build_all()
        return 0
    cases = chosen_cases(all_cases(arguments.cases), arguments.only)
    if arguments.list:
        print("\n".join(case.name for case in cases))
        return 0
    with tempfile.TemporaryDirectory(prefix="gpu-suite-") as scratch:
        return run_suite(arguments, cases, Path(scratch))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CannotStart as error:
        print(f"gpu suite: {error}", file=sys.stderr)
        sys.exit(2)
