"""What a batch adds to each of its jobs."""

import json
from pathlib import Path

from .measure import best_seconds

JOBS = 1000


def run(bench):
    Path("jobs.toml").write_text("".join(f"[[job]]\nname = 'j{n}'\ncommand = 'true'\n" for n in range(JOBS)))
    loop = f"for _ in $(seq {JOBS}); do compute-sanitizer true; done"
    ours, raw = best_seconds([bench.cutriage, "batch", "jobs.toml", "--out", "batch"], ["sh", "-c", loop], rounds=1)
    for job in json.loads(Path("batch/report.json").read_text())["jobs"]:
        assert job["exit_code"] == 0

    extra_ms = (ours - raw) / JOBS * 1000
    figure = f"{ours / raw:.2f}x the raw sanitizer, {extra_ms:.1f} ms more each"
    bench.show(f"{JOBS:,} trivial jobs", figure, "under 20 ms more", extra_ms < 20)
