"""What the tools do on a GPU, where their manuals are silent. These have no right answer, and fail only with none."""

import re
import time
from functools import partial

from driver.case import Case, expect
from driver.workspace import read_text

RECORD = re.compile(r"^=+ (?:Invalid|Uninitialized) __global__", re.MULTILINE)
# How long a record may take to reach the disk and still count as flushed.
FLUSH_SECONDS = 3
MANY_PROCESSES = 12
MANY_RECORDS = 5000


def sanitizer_file(run, name):
    return run.folder / "ranks/tree" / name


def records_in_log(run):
    return len(RECORD.findall(read_text(sanitizer_file(run, "sanitizer.log"))))


def records_in_xml(run):
    return read_text(sanitizer_file(run, "sanitizer.xml")).count("</record>")


def is_log_flushed(work, profile, fault):
    run = work.start_cutriage("--profile", profile, work.program("records"), fault, 1, "ready")
    work.wait_until(lambda: (work.folder / "ready").exists() or run.child.poll() is not None, "the kernel to run")
    time.sleep(FLUSH_SECONDS)
    log_early = records_in_log(run)
    xml_early = records_in_xml(run)
    was_alive = run.child.poll() is None
    (work.folder / "go").touch()
    work.finish(run)
    expect(records_in_log(run) or records_in_xml(run), f"no record was ever written: {run.verdict()}")
    expect(was_alive, f"the program did not live to be asked: {run.verdict()}")
    return (
        f"{'Yes' if log_early else 'No'}: {FLUSH_SECONDS} s after the kernel, with the program alive, the log had "
        f"{log_early} of its {records_in_log(run)} records, and the XML {xml_early} of its {records_in_xml(run)}."
    )


def does_killed_child_spoil(work, signal):
    run = work.cutriage(work.python, work.fixture("children_job.py"), work.program("records"), "--kill", signal)
    expect("job done" in run.output(), f"the job did not get that far: {run.verdict()}")
    is_clean = run.report()["verdict"] == "clean" and run.exit_code == 0
    last_lines = read_text(sanitizer_file(run, "sanitizer.log")).splitlines()[-3:]
    return f"{'No' if is_clean else 'Yes'}: the run is {run.verdict()}. The log ends with {last_lines}."


def do_many_attach(work, options=()):
    """Each process makes one record and stays alive until all have, so the records count those that attached."""
    job = [work.python, work.fixture("children_job.py"), work.program("records"), "--many", MANY_PROCESSES]
    run = work.cutriage(*options, *job)
    together = re.search(r"^(\d+) were alive together$", run.output(), re.MULTILINE)
    expect(together and records_in_log(run), f"no process attached: {run.verdict()}")
    is_all = int(together[1]) == MANY_PROCESSES and records_in_log(run) == MANY_PROCESSES
    return (
        f"{'Yes' if is_all else 'No'}: {together[1]} of {MANY_PROCESSES} ran their kernel and were alive together, "
        f"and the log has {records_in_log(run)} records, after {run.seconds:.0f} s."
    )


def time_to_write(work, run):
    """From the job's stamp just before its launch to the last write of each file."""
    stamp = work.folder / "launching"
    expect(stamp.exists() and records_in_log(run), f"no record was written: {run.verdict()}")
    parts = []
    for name, count in {"sanitizer.log": records_in_log(run), "sanitizer.xml": records_in_xml(run)}.items():
        file = sanitizer_file(run, name)
        if file.exists():
            seconds = file.stat().st_mtime - stamp.stat().st_mtime
            parts.append(f"{name} took {seconds:.1f} s for {count:,} records ({file.stat().st_size / 1e6:.1f} MB)")
    return f"{', and '.join(parts)}. The whole run took {run.seconds:.1f} s."


def records_of_a_small_program(work):
    return time_to_write(work, work.cutriage(work.program("records"), "out-of-bounds", MANY_RECORDS))


def records_of_pytorch(work):
    # A thread of PyTorch's handles several elements.
    job = [work.python, work.fixture("torch_job.py"), "--elements", 8 * MANY_RECORDS]
    return time_to_write(work, work.cutriage(*job))


def opening_a_dump(work):
    run = work.cutriage("--profile", "coredump", work.python, work.fixture("torch_job.py"))
    dumps = sorted(run.folder.glob("ranks/*/*.nvcudmp"))
    expect(dumps, f"no dump was written: {run.verdict()}")
    commands = ["-ex", f"target cudacore {dumps[0].relative_to(work.folder)}", "-ex", "info cuda kernels", "-ex", "bt"]
    debugger = work.run("cuda-gdb", "-nx", "-batch", *commands, name="cuda-gdb")
    ours = work.run(work.machine.cutriage, "report", dumps[0], name="report")
    return (
        f"cuda-gdb took {debugger.seconds:.1f} s on a dump of {dumps[0].stat().st_size / 1e6:.1f} MB, and exited "
        f"{debugger.exit_code}. `cutriage report` on it took {ours.seconds:.1f} s, and exited {ours.exit_code}."
    )


CASES = [
    Case(
        "question.flush.memcheck",
        partial(is_log_flushed, profile="memcheck", fault="out-of-bounds"),
        "Is the log flushed after a record that kills the context?",
        seconds=60,
    ),
    Case(
        "question.flush.initcheck",
        partial(is_log_flushed, profile="initcheck", fault="uninitialized"),
        "Is the log flushed after a record that lets the program go on?",
        seconds=60,
    ),
    Case(
        "question.killed-child.term",
        partial(does_killed_child_spoil, signal="SIGTERM"),
        "Does a CUDA child that is ended with TERM spoil a clean run?",
        seconds=60,
    ),
    Case(
        "question.killed-child.kill",
        partial(does_killed_child_spoil, signal="SIGKILL"),
        "Does a CUDA child that is ended with KILL spoil a clean run?",
        seconds=60,
    ),
    # Twelve contexts take much of a small GPU's memory.
    Case(
        "question.many-processes.default",
        do_many_attach,
        "Do more than 10 CUDA processes in one tree all attach?",
        seconds=60,
        alone=True,
    ),
    Case(
        "question.many-processes.max-connections",
        partial(do_many_attach, options=["--sanitizer-arg=--max-connections=32"]),
        "Do they with --max-connections 32?",
        seconds=60,
        alone=True,
    ),
    Case(
        "question.records.small-program",
        records_of_a_small_program,
        "How long do 5,000 records take to write?",
        seconds=60,
        alone=True,
    ),
    Case(
        "question.records.pytorch",
        records_of_pytorch,
        "How long do 5,000 records take to write, with PyTorch's deep host stacks?",
        packages=["torch"],
    ),
    Case(
        "question.open-dump",
        opening_a_dump,
        "How long does cuda-gdb take to open a PyTorch dump?",
        packages=["torch"],
        commands=["cuda-gdb"],
    ),
]
