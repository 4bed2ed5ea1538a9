"""How much each profile slows the Trainer job, with and without host backtraces.

Starting the job takes far longer than timing it, so these run side by side. They take turns for the timed steps, and
each gives its best step, since other work on the GPU only ever adds to one.
"""

import re
from functools import partial

from driver.case import Case, expect
from driver.workspace import read_text

PACKAGES = ["torch", "transformers", "accelerate"]
SANITIZERS = ["memcheck", "cached", "leaks", "initcheck", "synccheck", "racecheck"]
BARE = "slowdown.none"


def timed_job(work):
    # With no launcher, since the gdb profile debugs only the process that it starts.
    return [work.python, work.fixture("trainer_job.py"), "--time-steps", work.folder.parent / "timing.lock"]


def best_step(output):
    printed = re.search(r"^best step ([\d.]+) ms$", output, re.MULTILINE)
    return float(printed[1]) if printed else None


def time_bare(work):
    run = work.run(*timed_job(work), name="job")
    step = best_step(run.output())
    expect(step, f"the job gave no time: {run.last_line()}")
    return f"A step takes {step:.1f} ms, and the whole job {run.seconds:.0f} s."


def time_profile(work, options):
    run = work.cutriage(*options, *timed_job(work))
    step = best_step(run.output())
    expect(step, f"the job gave no time: {run.verdict()}")
    bare = best_step(read_text(work.folder.parent / BARE / "job.txt"))
    ratio = f"{step / bare:.1f} times as long" if bare else f"with no time from {BARE} to compare"
    return f"A step takes {step:.1f} ms, {ratio}. The run took {run.seconds:.0f} s, and is {run.verdict()}."


def slowdown(name, what, options, commands=()):
    question = f"How much does {what} slow the Trainer job?"
    check = partial(time_profile, options=options)
    return Case(f"slowdown.{name}", check, question, packages=PACKAGES, commands=list(commands), seconds=200)


CASES = [
    Case(BARE, time_bare, "How fast is the Trainer job by itself?", packages=PACKAGES, seconds=90, alone=True),
    slowdown("coredump", "coredump", ["--profile", "coredump"]),
    slowdown("gdb", "gdb", ["--profile", "gdb"], commands=["cuda-gdb"]),
]
for profile in SANITIZERS:
    CASES.append(slowdown(f"{profile}.backtraces", profile, ["--profile", profile]))
    without = ["--profile", profile, "--sanitizer-arg=--show-backtrace=device"]
    CASES.append(slowdown(f"{profile}.no-backtraces", f"{profile} with no host backtraces", without))
