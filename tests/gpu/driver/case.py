"""What a case is, and how the cases are found.

To add one, put it in the list `CASES` of a file in tests/gpu/cases/. A new file there is found by itself:

    from driver.case import Case, expect

    def overrun_is_named(work):
        run = work.cutriage(work.python, work.fixture("my_job.py"))
        expect(run.first_finding()["kind"] == "out-of-bounds", "the first finding is of another kind")

    CASES = [Case("mine.overrun", overrun_is_named, packages=["torch"])]

workspace.py describes `work`. The programs and jobs go in fixtures/gpu/.
"""

from __future__ import annotations

import fnmatch
import runpy
from dataclasses import dataclass, field
from typing import Callable


@dataclass
class Case:
    # Words joined by dots, of which the first is the group. It is also the name of the case's folder.
    name: str
    # Is given a Workspace. It fails by calling `expect`, and may return a sentence for the summary.
    check: Callable
    # For a case with no right answer: the sentence that `check` returns answers this.
    question: str | None = None
    # Without one of these Python packages or commands, or with fewer GPUs, the case is skipped.
    packages: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    gpus: int = 1
    # More packages, which a rehearsal on the CPU can do without.
    cuda_packages: list[str] = field(default_factory=list)
    # After this long its processes are ended, and it fails. Cases with a shorter limit start first.
    seconds: float = 150
    # It would disturb the others, or they its timing. These run one by one, so keep them few and short.
    alone: bool = False


class Failed(Exception):
    """What a case expected did not happen."""


class CannotStart(Exception):
    """The suite as a whole cannot run."""


def expect(condition, otherwise):
    if not condition:
        raise Failed(otherwise)


def all_cases(folder):
    cases = {}
    for file in sorted(folder.glob("*.py")):
        for case in runpy.run_path(str(file))["CASES"]:
            if case.name in cases:
                raise CannotStart(f"{file} has a second case named {case.name}")
            cases[case.name] = case
    if not cases:
        raise CannotStart(f"there are no cases in {folder}")
    return list(cases.values())


def matches(name, pattern):
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")


def chosen_cases(cases, patterns):
    for pattern in patterns:
        if not any(matches(case.name, pattern) for case in cases):
            raise CannotStart(f"no case matches `{pattern}`. --list prints their names")
    if not patterns:
        return cases
    return [case for case in cases if any(matches(case.name, pattern) for pattern in patterns)]
