"""Runs the cases within the budget, so that whatever one of them does, the others still get their turn."""

import threading
import time
import traceback

from . import processes
from .case import Failed
from .summary import Result, Status
from .workspace import Workspace

POLL_SECONDS = 0.02


def run_case(case, folder, machine, budget):
    started = time.monotonic()
    folder.mkdir()
    work = Workspace(case, folder, machine, budget)
    try:
        detail = case.check(work) or ""
        status = Status.ANSWERED if case.question else Status.PASSED
    except Failed as failure:
        detail = str(failure)
        status = Status.FAILED
    finally:
        work.close()
    return Result(status, detail, time.monotonic() - started)


def result_of(case, folder, machine, budget):
    try:
        lacking = machine.lacks(case)
        if lacking:
            return Result(Status.SKIPPED, lacking)
        return run_case(case, folder, machine, budget)
    except Exception:  # noqa: BLE001 - a mistake in one case must not cost the others their one run.
        return Result(Status.BROKEN, traceback.format_exc().strip())


class Scheduler:
    def __init__(self, machine, budget, summary):
        self.machine = machine
        self.budget = budget
        self.summary = summary
        self.threads = {}

    def running(self):
        return [name for name, thread in self.threads.items() if thread.is_alive()]

    def start(self, case):
        def run():
            self.summary.add(case, result_of(case, self.summary.out / case.name, self.machine, self.budget))

        self.summary.add(case, Result(Status.UNFINISHED, "it had not ended when the suite stopped"))
        # A daemon, so that a case which is stuck in its own code can be left behind.
        self.threads[case.name] = threading.Thread(target=run, daemon=True)
        self.threads[case.name].start()

    def run_alone(self, cases):
        """Runs them one by one for their share of the time, and returns those that got no turn."""
        waiting = list(cases)
        while time.monotonic() < self.budget.alone_ends and not self.budget.is_spent():
            if self.running():
                time.sleep(POLL_SECONDS)
            elif waiting:
                self.start(waiting.pop(0))
            else:
                break
        for name in self.running():
            self.summary.note_company(name)
        return waiting

    def run_together(self, cases, workers):
        for case in cases:
            while len(self.running()) >= workers and not self.budget.is_spent():
                time.sleep(POLL_SECONDS)
            if self.budget.is_spent():
                return
            if case.alone:
                self.summary.note_company(case.name)
            self.start(case)

    def wait(self):
        # The extra second lets a case kill its processes once their grace is over, and give its result.
        while self.running() and time.monotonic() < self.budget.grace_ends + 1:
            time.sleep(POLL_SECONDS)
        for name in self.running():
            processes.end_all([], self.summary.out / name, grace_ends=0)


def run_all(cases, machine, budget, summary, workers):
    scheduler = Scheduler(machine, budget, summary)
    left_over = scheduler.run_alone([case for case in cases if case.alone])
    # Short cases go first, so that long ones which hang cannot use up their time.
    together = left_over + [case for case in cases if not case.alone]
    scheduler.run_together(sorted(together, key=lambda case: case.seconds), workers)
    scheduler.wait()
