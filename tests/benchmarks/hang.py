"""Grouping the stacks of a large job that hung, and what the hook adds to Python's start."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from .measure import best_seconds

RANKS = 1024
FRAMES = 40
STUCK_RANK = 517


def frame(function, file, line):
    return {"function": function, "source": {"file": file, "line": line}}


def sample(rank):
    stack = [frame(f"call_{depth}", "/env/site-packages/torch/nn/modules/module.py", depth) for depth in range(FRAMES)]
    stack.append(frame("load_batch" if rank == STUCK_RANK else "step", "train.py", 30 + rank % 3))
    calls = [{"name": "all_reduce", "number": number, "elements": 1024, "dtype": "float32"} for number in range(33, 42)]
    everyone = {"last_called": 41, "finished": calls[:-1], "unfinished": calls[-1]}
    if rank == STUCK_RANK:
        everyone.update(last_called=40, unfinished=None)
    node = {"name": str(1 + rank // 8), "members": list(range(rank // 8 * 8, rank // 8 * 8 + 8)), "finished": calls}
    return {"processes": [{"stack": stack, "history": {"groups": [everyone, node]}}]}


def write_run_folder(bench):
    job = [bench.cutriage, "--profile", "coredump", "--out", "hung", "--timeout", "1s", "sleep", "60"]
    subprocess.run(job, capture_output=True, check=False)
    tree = Path("hung/ranks/tree")
    status = json.loads((tree / "status.json").read_text())
    for rank in range(RANKS):
        folder = Path(shutil.copytree(tree, f"hung/ranks/{rank}"))
        (folder / "status.json").write_text(json.dumps({**status, "rank": rank, "world_size": RANKS}))
        (folder / "stacks.json").write_text(json.dumps(sample(rank), indent=2))
    shutil.rmtree(tree)


def group_stacks(bench):
    write_run_folder(bench)
    report = [bench.cutriage, "report", "hung"]
    text = subprocess.check_output(report, text=True)
    assert f"Rank {STUCK_RANK} never joined" in text and len(text.splitlines()) < 24, text
    ours, cat = best_seconds(report, ["sh", "-c", "cat hung/ranks/*/*"])
    bench.show(f"{RANKS:,} ranks' stacks", f"{ours / cat:.1f}x cat ({ours:.2f} s)", "under 2 s", ours < 2)


def start_python(bench):
    """The hook is the one that the run above wrote. As in a job, only its first process compiles it."""
    [hook] = Path("hung").resolve().glob(".python-*")
    plain = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    hooked = {**plain, "PYTHONPATH": str(hook), "CUTRIAGE_RANK_FOLDER": str(Path("hung/ranks/0").resolve())}
    times = {"plain": [], "hooked": []}
    for _ in range(31):
        for name, environment in (("plain", plain), ("hooked", hooked)):
            start = time.perf_counter()
            subprocess.run([bench.tools / "torch/bin/python", "-c", "pass"], env=environment, check=True)
            times[name].append(time.perf_counter() - start)
    assert "loaded" in Path("hung/ranks/0/python-notes.tsv").read_text()
    ours, bare = min(times["hooked"]), min(times["plain"])
    figure = f"{ours / bare:.2f}x without it ({(ours - bare) * 1000:.1f} ms more)"
    bench.show("Python's start with the hook", figure, "under 15 ms more", ours - bare < 0.015)


def run(bench):
    group_stacks(bench)
    start_python(bench)
