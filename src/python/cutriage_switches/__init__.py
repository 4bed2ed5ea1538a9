"""The hook's part in `cutriage isolate`. No other command loads it.

It writes down what the job uses, so that only the switches that apply are tried, and it holds the switches that are on
against the job's own code. What it is to watch and hold is `switching` in the run's plan.
"""

from __future__ import annotations

from cutriage_hook.imports import after_import
from cutriage_hook.notes import attempt
from cutriage_hook.run_files import RunFiles
from cutriage_switches import options, pins, survey, variables


def start() -> None:
    asked = RunFiles().plan["switching"]
    variables.watch_and_hold(asked["watched_variables"], asked["held_variables"])
    after_import("argparse", lambda argparse: options.watch(argparse, asked["watched_flags"]))
    after_import("torch", lambda torch: attempt("switches", lambda: pins.attach_all(torch, asked["pins"])))
    after_import("torch", survey.watch_torch)
    for package in ("vllm", "sglang"):
        after_import(package, lambda module: survey.uses(module.__name__))
    survey.uses("survey")
