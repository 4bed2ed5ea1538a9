"""A rank that waits on a spinning kernel, while the other waits for it in a collective."""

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


# A spinning kernel takes the GPU's time from every other process.
CASES = [
    Case("hang.gloo", partial(spinning_rank_is_named, backend="gloo"), packages=["torch"], seconds=70, alone=True),
    Case(
        "hang.nccl", partial(spinning_rank_is_named, backend="nccl"), packages=["torch"], gpus=2, seconds=70, alone=True
    ),
]
