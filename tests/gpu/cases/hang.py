"""A rank that waits on a spinning kernel or sleeps, while the other waits for it in a collective."""

import time
from functools import partial

from driver.case import Case, expect


def spinning_rank_is_named(work, backend):
    job = [*work.torchrun(2), work.fixture("spinning_job.py"), backend]
    run = work.cutriage("--profile", "coredump", "--silence-timeout", "20s", *job)
    hang = run.report().get("hang")
    expect(hang, f"no hang was reported: {run.verdict()}")
    expect(hang["suspects"] == [1], f"the suspects are {hang['suspects']}: {hang['summary']}")
    spinning = hang["groups"][0]
    functions = [frame["function"] for frame in spinning["stack"]]
    expect("spin" in functions, f"rank 1's stack is {functions}")
    if work.environment.get("JOB_DEVICE", "cuda") == "cuda":
        expect("spin_kernel" in (spinning["kernel"] or ""), f"rank 1's kernel is {spinning['kernel']}")
    return hang["summary"]


def rank_is_named_from_inside_a_blocking_launch(work):
    """The default profile sets CUDA_LAUNCH_BLOCKING. cutriage takes it that NCCL's launch then waits for the peer,
    and that the flight recorder can be read meanwhile."""
    run = work.start_cutriage(*work.torchrun(2), work.fixture("spinning_job.py"), "nccl", "host")
    work.wait_until(lambda: run.output().count("connected") == 2 or run.child.poll() is not None, "the ranks to meet")
    time.sleep(1)
    run.child.terminate()
    hang = work.finish(run).report().get("hang")
    expect(hang, f"no hang was reported: {run.verdict()}")
    expect(hang["suspects"] == [1], f"the suspects are {hang['suspects']}: {hang['summary']}")
    functions = [frame["function"] for frame in hang["groups"][1]["stack"]]
    expect("all_reduce" in functions, f"the rank was named, but rank 0's launch did not block: it is in {functions}")
    return hang["summary"]


# A spinning kernel takes the GPU's time from every other process.
CASES = [
    Case("hang.gloo", partial(spinning_rank_is_named, backend="gloo"), packages=["torch"], seconds=70, alone=True),
    Case(
        "hang.nccl", partial(spinning_rank_is_named, backend="nccl"), packages=["torch"], gpus=2, seconds=70, alone=True
    ),
    # NCCL's kernel spins too, but only for the three seconds until the job is stopped.
    Case("hang.nccl-blocking", rank_is_named_from_inside_a_blocking_launch, packages=["torch"], gpus=2, seconds=90),
]
