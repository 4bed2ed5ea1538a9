"""Jobs with no bug, which must run to their end and come out clean with cutriage's defaults."""

from functools import partial

from driver.case import Case, Failed, expect

TRAINER = ["torch", "transformers", "accelerate"]
REDUCE_OVERHEAD = {"JOB_MODE": "reduce-overhead"}


def comes_out_clean(work, launch, job, options, variables, pooled):
    work.environment.update(variables)
    run = work.cutriage(*options, *launch(work), work.fixture(job))
    if run.report()["verdict"] == "clean" and run.exit_code == 0 and "job done" in run.output():
        said = [note["message"] for note in run.report()["warnings"] if note["code"] == "pooled"]
        expect(any(pooled in words for words in said) if pooled else not said, f"of pools, the report says {said}")
        return
    # Whether cutriage is the cause is the first thing that a reader of the summary will ask.
    try:
        control = work.run(*launch(work), work.fixture(job), name="without-cutriage")
        alone = "it ends well" if control.exit_code == 0 else f"it fails too: {control.last_line()}"
    except Failed as failure:
        alone = str(failure)
    raise Failed(f"it is {run.verdict()}. Without cutriage, {alone}")


def python(work):
    return [work.python]


def unread_python(work):
    """cutriage does not read a script that is started so, and learns what it needs only through the hook."""
    return [work.python, "-c", "import runpy, sys; runpy.run_path(sys.argv[1])"]


def accelerate_on_one_gpu(work):
    return work.accelerate(1)


def accelerate_on_two_gpus(work):
    return work.accelerate(2)


def torchrun_on_two_gpus(work):
    return work.torchrun(2)


def healthy(name, job, packages, launch=python, options=(), variables=(), pooled=None, **needs):
    """`pooled` is a part of the reason that the report should give for leaving PyTorch's cache on."""
    check = partial(comes_out_clean, launch=launch, job=job, options=options, variables=variables, pooled=pooled)
    return Case(f"healthy.{name}", check, packages=packages, seconds=200, **needs)


CASES = [
    healthy("trainer", "trainer_job.py", TRAINER, accelerate_on_one_gpu),
    healthy("compile", "compile_job.py", ["torch", "triton"]),
    healthy("graphs", "graphs_job.py", ["torch"], pooled="code for CUDA graphs"),
    # These two rest on the driver's letting a graph use memory from before the hook turned the cache on.
    healthy("late-graphs", "graphs_job.py", ["torch"], unread_python, pooled="the job captured a CUDA graph"),
    healthy("reduce-overhead", "compile_job.py", ["torch", "triton"], variables=REDUCE_OVERHEAD, pooled="graph"),
    healthy("sharing", "sharing_job.py", ["torch"], pooled="shares tensors"),
    healthy("triton", "triton_job.py", ["torch", "triton"]),
    healthy("cupy", "cupy_job.py", ["cupy"]),
    healthy("jax", "jax_job.py", ["jax"], cuda_packages=["jax_plugins"]),
    healthy("numba", "numba_job.py", ["numba"]),
    healthy("nccl", "nccl_job.py", ["torch"], torchrun_on_two_gpus, gpus=2),
    # NCCL's kernels must also stay out when the check is narrowed to others.
    healthy("nccl-narrowed", "nccl_job.py", ["torch"], torchrun_on_two_gpus, options=["--kernel", "Kernel"], gpus=2),
    healthy("data-parallel", "data_parallel_job.py", ["torch"], gpus=2),
    healthy("two-trainers", "trainer_job.py", TRAINER, accelerate_on_two_gpus, gpus=2),
]
