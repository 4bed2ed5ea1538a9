"""What the hook and the probe of `cutriage explain` add to one operation, to a training step and to a late fault."""

import json
import os
import subprocess
from pathlib import Path

import tomllib

from .measure import ROOT, best_seconds

TRAINING = """
import time, timeit, torch, train, transformers

transformers.logging.set_verbosity_error()
model = train.build_model()
optimizer = torch.optim.AdamW(model.parameters())

def step(tokens):
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()

def seconds(action, number):
    return timeit.timeit(action, timer=time.thread_time, number=number) / number
"""

# Rounds with and without the probe take turns in one process. Each figure is the best round, in CPU time.
# The two kinds of round are about as long, since a shorter one is likelier to find a quiet moment.
PROBED = """
import sys
from torch.utils._python_dispatch import _disable_current_modes

# Under `explain`, the hook that keeps the user's files hears each of Python's audit events in this way.
def hear(event, arguments):
    if event in handlers:
        handlers[event]()

handlers = {}
sys.addaudithook(hear)

def compare(action, number, bare_number, rounds):
    probed, bare = [], []
    for _ in range(rounds):
        probed.append(seconds(action, number))
        with _disable_current_modes():
            bare.append(seconds(action, bare_number))
    print(min(probed), min(bare))

x = torch.ones(1)
compare(lambda: x + x, 100, 1000, 600)
tokens = train.make_tokens()
compare(lambda: step(tokens), 1, 1, 20)
"""

# One per cent of a step is lost in the noise, so the hook's part is timed on a step that does nothing else.
HOOKED = """
from torch.optim import optimizer as optimizers
from torch.utils.data import DataLoader

class Idle(torch.optim.Optimizer):
    def step(self):
        pass

idle = Idle([torch.ones(1)], {})
loader = DataLoader(range(32 * 100), batch_size=32, collate_fn=len)

def epoch():
    for _ in loader:
        idle.step()

iterator = type(iter(loader))
hooks, draw = dict(optimizers._global_optimizer_post_hooks), iterator._next_index
hooked, bare = [], []
for _ in range(100):
    hooked.append(seconds(epoch, 1) / len(loader))
    optimizers._global_optimizer_post_hooks.clear()
    del iterator._next_index
    bare.append(seconds(epoch, 1) / len(loader))
    optimizers._global_optimizer_post_hooks.update(hooks)
    iterator._next_index = draw
tokens = train.make_tokens()
print(min(hooked) - min(bare), min(seconds(lambda: step(tokens), 1) for _ in range(30)))
"""

LATE_STEP = 30_000
LATE_FAULT = f"""
import torch
from torch.utils.data import DataLoader

tokens = torch.randint(100, (8 * {LATE_STEP + 1}, 16), generator=torch.Generator().manual_seed(0))
tokens[-3, 5] = 100
model = torch.nn.Sequential(torch.nn.Embedding(100, 32), torch.nn.Linear(32, 32), torch.nn.GELU(), torch.nn.Linear(32, 1))
optimizer = torch.optim.AdamW(model.parameters())
for batch in DataLoader(tokens, batch_size=8):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def run(bench):
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    time_the_hook(bench)
    time_the_probe(bench, lineage=False)
    time_the_probe(bench, lineage=True)
    time_a_late_fault(bench)


def figures_of(bench, program, **variables):
    environment = {
        **os.environ,
        "PYTHONPATH": f"{ROOT}/src/python:{ROOT}/fixtures/explain",
        "PYTHONDONTWRITEBYTECODE": "1",
        "CUTRIAGE_RANK_FOLDER": os.getcwd(),
        **variables,
    }
    command = [bench.tools / "torch/bin/python", "-c", TRAINING + program]
    return [float(figure) for figure in subprocess.check_output(command, env=environment, text=True).split()]


def time_the_hook(bench):
    added, step = figures_of(bench, HOOKED)
    was_counted = any(Path().glob("steps-*"))
    figure = f"{added / step:.2%} ({added * 1e6:.1f} us of {step * 1e3:.1f} ms)"
    bench.show("what the hook adds to a small GPT-2's step", figure, "at most 1%", was_counted and added <= step / 100)


def time_the_probe(bench, lineage):
    rules = tomllib.loads((ROOT / "profiles/index-rules.toml").read_text())["rule"]
    Path("probe.json").write_text(json.dumps({"rules": rules, "lasting_errors": [], "lineage": lineage}))
    add, bare_add, step, bare_step = figures_of(bench, PROBED, CUTRIAGE_PROBE=os.path.abspath("probe.json"))
    is_whole = any(Path("probe").glob("*/ring")) and "\tfailed\t" not in Path("python-notes.tsv").read_text()
    probe = "the probe with lineage" if lineage else "the probe"
    figure = f"{add / bare_add:.1f}x a bare one ({add * 1e6:.1f} us, {bare_add * 1e6:.2f} us)"
    target = "none" if lineage else "at most 10x"
    bench.show(f"x + x under {probe}", figure, target, is_whole and (lineage or add <= 10 * bare_add))
    figure = f"{step / bare_step:.1f}x a bare one ({step * 1e3:.1f} ms, {bare_step * 1e3:.1f} ms)"
    bench.show(f"a small GPT-2's step under {probe}", figure, "none", is_whole)


def time_a_late_fault(bench):
    Path("late.py").write_text(LATE_FAULT)
    job = [bench.tools / "torch/bin/python", "late.py"]
    subprocess.run([bench.cutriage, "--profile", "coredump", *job], capture_output=True, check=False)
    bare, explained = best_seconds(job, [bench.cutriage, "explain"], rounds=2)

    folders = sorted(Path("cutriage-runs").glob("*/trials"))
    reproducer = min(json.loads(next(each.glob("1/parts/*/outcome.json")).read_text())["seconds"] for each in folders)
    origin = json.loads((folders[-1].parent / "report.json").read_text())["findings"][0]["origin"]
    ratio = (explained - reproducer) / bare
    figure = f"{ratio:.2f}x the job's {bare:.1f} s, and {reproducer:.1f} s for the reproducer"
    is_right = (origin["step"], origin["samples"]) == (LATE_STEP, [8 * LATE_STEP + 5])
    bench.show(f"explaining a fault at step {LATE_STEP:,}", figure, "at most 1.3x", is_right and ratio <= 1.3)
