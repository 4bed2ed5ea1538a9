"""Jobs with no bug, which must run to their end and come out clean with cutriage's defaults."""

from functools import partial

from driver.case import Case, Failed

TRAINER = ["torch", "transformers", "accelerate"]


def comes_out_clean(work, launch, job, options=()):
    run = work.cutriage(*options, *launch(work), work.fixture(job))
    if run.report()["verdict"] == "clean" and run.exit_code == 0 and "job done" in run.output():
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


def accelerate_on_one_gpu(work):
    return work.accelerate(1)


def accelerate_on_two_gpus(work):
    return work.accelerate(2)


def torchrun_on_two_gpus(work):
    return work.torchrun(2)


def healthy(name, job, packages, launch=python, options=(), **needs):
    check = partial(comes_out_clean, launch=launch, job=job, options=options)
    return Case(f"healthy.{name}", check, packages=packages, seconds=200, **needs)


CASES = [
    healthy("trainer", "trainer_job.py", TRAINER, accelerate_on_one_gpu),
    healthy("compile", "compile_job.py", ["torch", "triton"]),
    healthy("graphs", "graphs_job.py", ["torch"], options=["--profile", "cached"]),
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
