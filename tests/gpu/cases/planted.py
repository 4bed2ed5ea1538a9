"""A planted bug of each kind, through every profile that should see it."""

import re
from functools import partial

from driver.case import Case, expect

SANITIZERS = ["memcheck", "leaks", "racecheck", "initcheck", "synccheck"]
PROFILES = [*SANITIZERS, "coredump", "gdb"]
PRINTED_ADDRESS = re.compile(r"^address (0x\w+)$", re.MULTILINE)
# For each program, the kind of finding that each profile should give.
KINDS = {
    "out_of_bounds": {"memcheck": "out-of-bounds"},
    "misaligned": {"memcheck": "misaligned"},
    "wild_write": {"memcheck": "out-of-bounds", "coredump": "illegal-address", "gdb": "illegal-address"},
    "race": {"racecheck": "race"},
    "uninitialized": {"initcheck": "uninitialized"},
    "barrier": {"synccheck": "barrier"},
    "leak": {"leaks": "leak"},
    "failed_copy": {"memcheck": "failed-copy"},
    "failed_assert": {"memcheck": "assert", "coredump": "assert"},
}


def nothing_is_found(work, profile):
    run = work.cutriage("--profile", profile, work.program("clean"))
    # The other profiles check no memory, so they never say clean.
    wanted = "clean" if profile in SANITIZERS else "inconclusive"
    expect(run.report()["verdict"] == wanted and run.exit_code == 0, f"it should be {wanted}, but is {run.verdict()}")


def bug_is_found(work, profile, program, kind):
    run = work.cutriage("--profile", profile, work.program(program))
    found = run.first_finding()
    expect(found["kind"] == kind, f"the first finding is {found['kind']}, not {kind}")
    expect(run.exit_code == 99, f"the exit code is {run.exit_code}")
    if kind not in ("leak", "failed-copy"):
        expect(f"{program}_kernel" in (found["kernel"] or ""), f"the kernel is {found['kernel']}")
    planted = PRINTED_ADDRESS.search(run.output())
    if planted and profile in SANITIZERS:
        expect(found["address"] == planted[1], f"the address is {found['address']}, not {planted[1]}")


def second_night_knows_it(work, profile, program):
    """If the sanitizer gave one bug other sites each time, a known finding would turn new."""
    first = work.cutriage("--profile", profile, work.program(program))
    first.first_finding()
    second = work.cutriage("--profile", profile, "--baseline", first.folder, work.program(program), name="again")
    found = second.first_finding()
    expect(found["known"], f"it is new, since {found.get('new_because')}")


def running_kernel_is_named(work):
    run = work.cutriage("--profile", "coredump", "--timeout", "10s", work.program("hang"))
    kernels = [snapshot["kernel"] or "" for snapshot in run.report()["snapshots"]]
    expect(any("hang_kernel" in kernel for kernel in kernels), f"the running kernels are {kernels}: {run.verdict()}")


def watch_does_not_retry_an_assert(work):
    """The driver aborts the process after its dump, perhaps before the assert is printed."""
    run = work.cutriage(work.program("failed_assert"), subcommand="watch")
    expect(run.report()["retry"] == "no", f"retry is {run.report()['retry']}: {run.verdict()}")


def narrowed_check_finds_its_kernel(work):
    found = work.cutriage("--kernel", "out_of_bounds", work.program("out_of_bounds")).first_finding()
    expect(found["kind"] == "out-of-bounds", f"the first finding is {found['kind']}")


def hunt_gets_the_address(work):
    run = work.cutriage("--attempts", 1, work.program("wild_write"), subcommand="hunt")
    found = run.first_finding()
    expect("wild_write_kernel" in (found["kernel"] or ""), f"the kernel is {found['kernel']}")
    planted = PRINTED_ADDRESS.findall(run.output())
    expect(found["address"] in planted, f"the address is {found['address']}, not one of {planted}")


def rank_1_is_blamed(work, profile):
    run = work.cutriage("--profile", profile, *work.torchrun(2), work.fixture("torch_job.py"))
    found = run.first_finding()
    expect(found["ranks"][:1] == [1], f"it blames ranks {found['ranks']}")
    if profile == "memcheck":
        expect(found["kernel"] and found["address"], f"the kernel is {found['kernel']}, at {found['address']}")


def expect_line(found, job, code):
    source = (found["caller"] or {}).get("source") or {}
    lines = job.read_text().splitlines()
    is_right = source.get("file") == str(job) and code in lines[source["line"] - 1]
    expect(is_right, f"the caller is {found['caller']}")


def abort_gives_its_line(work):
    """With no backtrace from the sanitizer, the line must come from Python, whether cudaFree makes it abort or not."""
    job = work.fixture("torch_job.py")
    run = work.cutriage("--sanitizer-arg=--show-backtrace=device", work.python, job)
    expect_line(run.first_finding(), job, "doubled = values * 2")
    return "Python aborted." if "Fatal Python error: Aborted" in run.output() else "Python raised an exception."


def replay_is_checked(work):
    job = work.fixture("replay_job.py")
    found = work.cutriage(work.python, job).first_finding()
    expect(found["kernel"] and found["address"], f"the kernel is {found['kernel']}, at {found['address']}")
    expect_line(found, job, "graph.replay()")


def cupys_overrun_is_seen(work):
    found = work.cutriage(work.python, work.fixture("cupy_overrun_job.py")).first_finding()
    expect(found["kernel"] == "fill_kernel", f"the kernel is {found['kernel']}")


def planted_case(name, profile, check, **options):
    commands = ["cuda-gdb"] if profile == "gdb" else []
    return Case(f"planted.{name}.{profile}", partial(check, profile=profile), commands=commands, **options)


CASES = [
    # A spinning kernel takes the GPU's time from every other process.
    Case("planted.hang.coredump", running_kernel_is_named, seconds=60, alone=True),
    Case("planted.out_of_bounds.narrowed", narrowed_check_finds_its_kernel, seconds=60),
    Case("planted.wild_write.hunt", hunt_gets_the_address, seconds=90),
    Case("planted.failed_assert.watch", watch_does_not_retry_an_assert, seconds=60),
    Case("planted.torch.abort", abort_gives_its_line, packages=["torch"]),
    Case("planted.torch.replay", replay_is_checked, packages=["torch"]),
    Case("planted.cupy.memcheck", cupys_overrun_is_seen, packages=["cupy"]),
]
for program, kinds in KINDS.items():
    for profile, kind in kinds.items():
        CASES.append(planted_case(program, profile, partial(bug_is_found, program=program, kind=kind), seconds=60))
for program, profile in [("out_of_bounds", "memcheck"), ("race", "racecheck")]:
    CASES.append(planted_case(f"known.{program}", profile, partial(second_night_knows_it, program=program), seconds=90))
for profile in PROFILES:
    CASES.append(planted_case("clean", profile, nothing_is_found, seconds=60))
for profile in PROFILES:
    CASES.append(planted_case("torch", profile, rank_1_is_blamed, packages=["torch"]))
