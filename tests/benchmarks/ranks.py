"""A report on the run folder of a large job."""

import json
import shutil
import subprocess
from pathlib import Path

from .measure import ROOT, best_seconds

RANKS = 1024


def write_run_folder():
    shutil.copytree(ROOT / "fixtures/format-1/run", "run")
    for rank in range(2, RANKS):
        shutil.copytree(f"run/ranks/{rank % 2}", f"run/ranks/{rank}")
    for rank in range(RANKS):
        file = Path(f"run/ranks/{rank}/status.json")
        status = json.loads(file.read_text())
        status.update(rank=rank, world_size=RANKS)
        file.write_text(json.dumps(status))


def run(bench):
    write_run_folder()
    report = [bench.cutriage, "report", "run"]
    assert f"{RANKS} of {RANKS} ranks" in subprocess.check_output(report, text=True)
    ours, cat = best_seconds(report, ["sh", "-c", "cat run/ranks/*/*"])
    bench.show(f"{RANKS:,} rank folders", f"{ours / cat:.1f}x cat ({ours:.2f} s)", "under 2 s", ours < 2)
