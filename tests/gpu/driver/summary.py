"""The results: printed as they come, and saved after each, so that a machine that goes away loses none."""

import enum
import json
import textwrap
import threading
from collections import Counter
from dataclasses import dataclass


class Status(enum.Enum):
    PASSED = "passed"
    ANSWERED = "answered"
    SKIPPED = "skipped"
    FAILED = "FAILED"
    # The case's own code raised an exception.
    BROKEN = "BROKEN"
    UNFINISHED = "UNFINISHED"
    NOT_RUN = "NOT RUN"


GOOD = (Status.PASSED, Status.ANSWERED)
BAD = (Status.FAILED, Status.BROKEN, Status.UNFINISHED, Status.NOT_RUN)
COMPANY = "It shared the GPU with other cases, because the time for running alone was used up."


@dataclass
class Result:
    status: Status
    detail: str
    seconds: float = 0


class Summary:
    def __init__(self, out, heading, cases):
        self.out = out
        self.heading = heading
        self.cases = cases
        self.results = {case.name: Result(Status.NOT_RUN, "the suite stopped before its turn") for case in cases}
        self.had_company = set()
        self.closing = []
        self.lock = threading.Lock()
        say(heading)

    def note_company(self, name):
        self.had_company.add(name)

    def add(self, case, result):
        with self.lock:
            if self.closing:
                # The case was given up on, and the summary is being packed.
                return
            self.results[case.name] = result
            self.save()
            if result.status != Status.UNFINISHED:
                say(self.entry(case))

    def passed(self):
        statuses = [result.status for result in self.results.values()]
        return any(status in GOOD for status in statuses) and not any(status in BAD for status in statuses)

    def finish(self, seconds, left_out):
        with self.lock:
            for case in self.cases:
                if self.results[case.name].status in (Status.UNFINISHED, Status.NOT_RUN):
                    say(self.entry(case))
            for file in left_out:
                self.closing.append(f"Not whole in the archive, but still in the folder: {file}")
            again = [name for name, result in self.results.items() if result.status in BAD]
            if again:
                self.closing.append(f"To run those that did not pass again: tests/gpu/run.py {' '.join(again)}")
            counts = Counter(result.status for result in self.results.values())
            tally = ", ".join(f"{counts[status]} {status.value.lower()}" for status in Status if counts[status])
            self.closing.append(f"{tally} in {seconds:.0f} s. The suite {'passed' if self.passed() else 'FAILED'}.")
            self.save()
            say("\n" + "\n".join(self.closing))

    def entry(self, case):
        result = self.results[case.name]
        lines = [case.question, result.detail, COMPANY if case.name in self.had_company else None]
        body = "".join(f"\n{line}" for line in lines if line)
        return f"{result.status.value:10} {case.name} ({result.seconds:.0f} s){textwrap.indent(body, ' ' * 13)}"

    def save(self):
        entries = [self.entry(case) for case in self.cases]
        text = "\n".join([self.heading, "", *entries, "", *self.closing, ""])
        (self.out / "summary.txt").write_text(text, encoding="utf-8", errors="replace")
        fields = {}
        for name, result in self.results.items():
            fields[name] = {"status": result.status.value, "detail": result.detail, "seconds": round(result.seconds, 1)}
        (self.out / "summary.json").write_text(json.dumps({"machine": self.heading, "cases": fields}, indent=2) + "\n")


def say(text):
    try:
        print(text, flush=True)
    except (OSError, UnicodeError):
        # The terminal has gone, or cannot show it. The saved summary has it all.
        pass
