"""The probe that `cutriage explain` loads into each Python process of a job."""

from cutriage_hook import note


def start() -> None:
    note("probe-waiting")
