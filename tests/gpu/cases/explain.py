"""`cutriage explain` on a bug of each kind, with the time that it takes beside a full memcheck's."""

import sysconfig
from pathlib import Path

from driver.case import Case, expect

ROOT = Path(__file__).resolve().parents[3]
STEPS = 200
NAN_STEPS = 40


def is_rehearsal(work):
    return work.environment.get("JOB_DEVICE") == "cpu"


def build(work, *command, name):
    built = work.run(*command, "-o", work.folder / f"{name}.so", name=f"build-{name}")
    expect(built.exit_code == 0, f"{name} did not build: {built.last_line()}")


def guard_cpu_tensors(work, kernel):
    """Makes an overrun on the CPU fault, and reach the stand-in."""
    build(work, "cc", "-shared", "-fPIC", ROOT / "tests/support/guard_pages.c", name="guard_pages")
    work.environment.update(LD_PRELOAD=str(work.folder / "guard_pages.so"), GUARD_PAGES_KERNEL=kernel)


def explained(work, bug, operator, module):
    """Returns the finding of an `explain` that follows a full memcheck, and the two times in words."""
    job = [work.python, work.fixture("explain_job.py"), bug, 2 if is_rehearsal(work) else STEPS]
    full = work.cutriage(*job, name="memcheck")
    # With no command, it knows which kernel to give the sanitizer if the job does not fail by itself.
    run = work.cutriage(subcommand="explain", name="explain")
    finding = run.first_finding()
    operation = finding["operation"] or {}
    named = (operation.get("name"), operation.get("module"))
    expect(named == (operator, module), f"it named {named}: {run.verdict()}")
    reproducer = finding["reproducer"]
    expect(reproducer["confirmed"], f"the reproducer is unconfirmed: {'; '.join(reproducer['tried'])}")
    runs = run.report()["explain"]["job_runs"]
    return finding, f"explain took {run.seconds:.0f} s and ran the job {runs}x, and memcheck took {full.seconds:.0f} s"


def expect_overrun_of_out(finding, kernel):
    expect(kernel in (finding["kernel"] or ""), f"the kernel is {finding['kernel']}")
    expect(finding["tensor"] == "out", f"the address is {finding.get('tensor_place')}")


def embedding(work):
    finding, times = explained(work, "embedding", "aten::embedding", "0")
    bad_value = finding["bad_value"] or {}
    expect((bad_value.get("index"), bad_value.get("value")) == ([3, 17], 300), f"the bad value is {bad_value}")
    return times


def nan(work):
    """The job first runs at full speed, so `explain` also has to skip to the step at which it failed."""
    plain = work.cutriage("--profile", "coredump", work.python, work.fixture("nan_job.py"), NAN_STEPS, name="plain")
    run = work.cutriage(subcommand="explain", name="explain")
    origin = run.first_finding()["origin"] or {}
    born = ((origin.get("made_by") or {}).get("autograd_node"), origin.get("step"))
    expect(born == ("SqrtBackward0", NAN_STEPS - 2), f"the origin is {born}: {run.verdict()}")
    from_step = run.report()["explain"]["from_step"]
    expect(from_step > 0, "the probe was awake from the start")
    return f"explain took {run.seconds:.0f} s from step {from_step}, and the job took {plain.seconds:.0f} s"


def triton(work):
    if is_rehearsal(work):
        guard_cpu_tensors(work, "shift_kernel")
    finding, times = explained(work, "triton", "shift_kernel", "2")
    expect_overrun_of_out(finding, "shift_kernel")
    return times


def build_extension(work):
    source = [f"-I{sysconfig.get_path('include')}", ROOT / "fixtures/explain/rows.c"]
    if is_rehearsal(work):
        build(work, "cc", "-shared", "-fPIC", *source, name="rows")
    else:
        architecture = f"-arch={work.machine.programs.architecture()}"
        build(work, "nvcc", "-shared", "-Xcompiler=-fPIC", "-lineinfo", architecture, "-x", "cu", *source, name="rows")


def extension(work):
    build_extension(work)
    if is_rehearsal(work):
        guard_cpu_tensors(work, "scatter_rows_kernel")
    finding, times = explained(work, "extension", "rows.scatter_rows", "2")
    expect_overrun_of_out(finding, "scatter_rows_kernel")
    return times


def silent_overrun(work):
    """The write stays inside PyTorch's cache, so only the probe's look beside the argument can see it."""
    build_extension(work)
    run = work.cutriage(work.python, work.fixture("silent_overrun_job.py"), subcommand="explain", name="explain")
    finding = run.first_finding()
    place = finding.get("tensor_place") or {}
    named = ((finding["operation"] or {}).get("name"), finding["tensor"], place.get("elements_out"))
    expect(named == ("rows.fill", "out", 6), f"it named {named}: {run.verdict()}")
    expect(finding["reproducer"]["confirmed"], f"the reproducer is unconfirmed: {finding['reproducer']['tried']}")


CASES = [
    Case("explain.embedding", embedding, packages=["torch"], seconds=250),
    Case("explain.nan", nan, packages=["torch"], seconds=120),
    Case("explain.triton", triton, packages=["torch", "triton"], seconds=250),
    Case("explain.silent-overrun", silent_overrun, packages=["torch"], commands=["nvcc"], seconds=250),
    Case("explain.extension", extension, packages=["torch"], commands=["nvcc"], seconds=250),
]
