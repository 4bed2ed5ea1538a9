"""What the probe of `cutriage explain` adds to one operation, and to a small model's training step."""

import json
import os
import subprocess
from pathlib import Path

import tomllib

from .measure import ROOT

# Rounds with and without the probe take turns in one process. Each figure is the best round, in CPU time.
PROGRAM = """
import time, timeit, torch, train, transformers
from torch.utils._python_dispatch import _disable_current_modes

def compare(action, number, rounds):
    probed, bare = [], []
    for _ in range(rounds):
        probed.append(timeit.timeit(action, timer=time.thread_time, number=number) / number)
        with _disable_current_modes():
            bare.append(timeit.timeit(action, timer=time.thread_time, number=number) / number)
    print(min(probed), min(bare))

x = torch.ones(1)
compare(lambda: x + x, 1000, 60)

transformers.logging.set_verbosity_error()
model = train.build_model()
optimizer = torch.optim.AdamW(model.parameters())
tokens = train.make_tokens()

def step():
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()

compare(step, 1, 30)
"""


def run(bench):
    rules = tomllib.loads((ROOT / "profiles/index-rules.toml").read_text())["rule"]
    Path("probe.json").write_text(json.dumps({"rules": rules}))
    environment = {
        **os.environ,
        "PYTHONPATH": f"{ROOT}/src/python:{ROOT}/fixtures/explain",
        "PYTHONDONTWRITEBYTECODE": "1",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "CUTRIAGE_RANK_FOLDER": os.getcwd(),
        "CUTRIAGE_PROBE": os.path.abspath("probe.json"),
    }
    output = subprocess.check_output([bench.tools / "torch/bin/python", "-c", PROGRAM], env=environment, text=True)
    add, bare_add, step, bare_step = (float(figure) for figure in output.split())
    was_recorded = any(Path("probe").glob("*/ring"))
    figure = f"{add / bare_add:.1f}x a bare one ({add * 1e6:.1f} us, {bare_add * 1e6:.2f} us)"
    bench.show("x + x under the probe", figure, "at most 30x", was_recorded and add <= 30 * bare_add)
    figure = f"{step / bare_step:.1f}x a bare one ({step * 1e3:.1f} ms, {bare_step * 1e3:.1f} ms)"
    bench.show("a small GPT-2's step under the probe", figure, "none", was_recorded)
