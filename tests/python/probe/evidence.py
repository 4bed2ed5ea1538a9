"""Reads what the probe left behind."""

import json
from pathlib import Path

SLOT_BYTES = 2048


class Scenarios:
    def __init__(self, folder, file):
        self.folder = folder
        self.file = file

    def __getitem__(self, name):
        return Outcome(self.folder / "results" / name)

    def line(self, text):
        return line_of(self.file, text)


class Outcome:
    def __init__(self, folder):
        self.folder = folder
        self.output = (folder / "output").read_text()
        self.status = int((folder / "status").read_text())
        self.notes = [line.split("\t")[1:] for line in (folder / "notes").read_text().splitlines()]
        self.record = folder / "record"

    @property
    def result(self):
        """What the scenario returned, with the whole probe at work."""
        assert self.status == 0, self.output[-3000:]
        assert not [note for note in self.notes if note[0] in ("failed", "probe-skipped")]
        return self.returned

    @property
    def returned(self):
        return json.loads((self.folder / "result").read_text())

    def operator(self, number):
        lines = (self.record / "operators.jsonl").read_text().splitlines()
        return next(operator for operator in map(json.loads, lines) if operator["number"] == number)

    def entries(self, states=b"RD"):
        """The ring's entries, oldest first, each with its operator."""
        ring = (self.record / "ring").read_bytes()
        entries = []
        for slot, start in enumerate(range(0, len(ring), SLOT_BYTES)):
            if ring[start] in states:
                line = ring[start + 1 : start + SLOT_BYTES].partition(b"\n")[0]
                entry = json.loads(line or (self.record / f"long-{slot}.json").read_bytes())
                entries.append({**entry, "operator": self.operator(entry["operator"])})
        return sorted(entries, key=lambda entry: entry["number"])

    def names(self):
        return [entry["operator"]["name"] for entry in self.entries()]

    def last(self, name):
        return [entry for entry in self.entries() if entry["operator"]["name"] == name][-1]

    @property
    def running(self):
        """The one operation that never finished."""
        entries = self.entries(b"R")
        assert len(entries) == 1, self.output
        return entries[0]

    @property
    def failures(self):
        failures = [json.loads(file.read_text()) for file in self.record.glob("failure-*.json")]
        for failure in failures:
            entries = [slot["entry"] for slot in failure["slots"] if slot["entry"]["number"] == failure["number"]]
            failure["name"] = self.operator(entries[0]["operator"])["name"] if entries else None
        return sorted(failures, key=lambda failure: failure["number"])

    @property
    def origin(self):
        """Of the first bad value, with the whole probe at work."""
        assert not [note for note in self.notes if note[0] in ("failed", "probe-skipped")]
        entries = [slot["entry"] for failure in self.failures for slot in failure["slots"]]
        origins = [entry["origin"] for entry in entries if "origin" in entry]
        assert origins, self.output[-3000:]
        return origins[0]


def line_of(file, text):
    [number] = [number for number, line in enumerate(Path(file).read_text().splitlines(), 1) if text in line]
    return number
