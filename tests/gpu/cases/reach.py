"""Notebooks and self-launching trainers, whose findings lean on what a real sanitizer and driver print."""

import json

from driver.case import Case, expect

SPAWN = """
import os, runpy, sys
import torch.multiprocessing as mp

def rank(number, job):
    os.environ.update(RANK=str(number), WORLD_SIZE="2")
    sys.argv = [job]
    runpy.run_path(job)

if __name__ == "__main__":
    mp.spawn(rank, args=(sys.argv[1],), nprocs=2)
"""


def a_notebooks_fault_names_its_cell(work):
    sources = ["import torch", work.fixture("torch_job.py").read_text()]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    (work.folder / "job.ipynb").write_text(json.dumps({"cells": cells}))
    found = work.cutriage("job.ipynb").first_finding()
    expect(found["cell"] == 2, f"the cell is {found['cell']}")
    expect("values * 2" in (found["cell_code"] or ""), f"the line is {found['cell_code']}")


def a_spawned_ranks_fault_names_its_rank(work):
    (work.folder / "spawn.py").write_text(SPAWN)
    found = work.cutriage("spawn.py", work.fixture("torch_job.py")).first_finding()
    expect(found["ranks"] == [1], f"it blames ranks {found['ranks']}")
    expect(found["kernel"], "it names no kernel")


CASES = [
    Case("reach.notebook", a_notebooks_fault_names_its_cell, packages=["torch"]),
    Case("reach.spawn", a_spawned_ranks_fault_names_its_rank, packages=["torch"]),
]
