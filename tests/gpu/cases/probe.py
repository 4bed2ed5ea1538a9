"""What `explain`'s probe takes for granted about the driver. Each case's docstring says what that is."""

from functools import partial

from driver.case import Case, expect

# With no dump, the driver does not abort the job, so the fault must come back as an error.
NO_DUMP = ["env", "-u", "CUDA_ENABLE_COREDUMP_ON_EXCEPTION"]


def explain(work, job, prefix=()):
    """Launches do not block, so only the probe's own waits can tie a fault to its operation."""
    command = [*prefix, work.python, work.fixture("probe_job.py"), job]
    run = work.cutriage("--launch-blocking", "off", *command, subcommand="explain")
    troubles = [note["message"] for note in run.report()["warnings"] if note["code"].startswith("probe-")]
    expect(not troubles, "; ".join(troubles))
    return run


def operation_named(run, name):
    operation = run.first_finding()["operation"] or {}
    expect(operation.get("name") == name, f"it named {operation.get('name')}: {run.verdict()}")
    return operation


def sync_debug(work):
    """A wait for an event returns a fault's error, in the words of profiles/errors.toml."""
    operation = operation_named(explain(work, "sync_debug", NO_DUMP), "aten::mul")
    expect(not operation["only_running"], "the probe's wait did not meet the error")


def unseen(work, prefix):
    """After a fault the driver either aborts, or gives its error to the probe's next wait or query of a capture."""
    run = explain(work, "unseen", prefix)
    expect(run.first_finding()["operation"] is None, "it named an innocent operation")
    expect("the GPU failed between two operations, after aten::sin at" in run.output(), run.verdict())


def lost_dump(work):
    """A driver that cannot write its dump aborts the job all the same, or returns the error."""
    run = explain(work, "fault", ["env", "CUDA_COREDUMP_FILE=/dev/full"])
    operation_named(run, "aten::mul")
    reproducer = run.first_finding()["reproducer"]
    expect(reproducer["confirmed"], f"the reproducer is unconfirmed: {'; '.join(reproducer['tried'])}")


def capture_beside_a_thread(work):
    """Another thread may ask whether its own stream is capturing, and that spoils no capture."""
    run = explain(work, "capture_beside_a_thread")
    expect("job done: 2.0 2.0" in run.output() and run.exit_code == 98, f"the job broke: {run.verdict()}")


def replay(work):
    """A fault in a graph shows at a wait for the stream that replayed it."""
    run = explain(work, "replay")
    before = [earlier["name"] for earlier in operation_named(run, "torch.cuda.CUDAGraph.replay")["before"]]
    expect(before[-1] == "aten::fill_" and before.count("aten::cos") <= 1, f"it came after {before}")
    expect(not (run.folder / "repro.py").exists(), "it wrote a reproducer")


CASES = [
    Case("probe.sync-debug", sync_debug, packages=["torch"]),
    Case("probe.unseen.dump", partial(unseen, prefix=[]), packages=["torch"]),
    Case("probe.unseen.error", partial(unseen, prefix=NO_DUMP), packages=["torch"]),
    Case("probe.lost-dump", lost_dump, packages=["torch"]),
    Case("probe.capture-beside-a-thread", capture_beside_a_thread, packages=["torch"]),
    Case("probe.replay", replay, packages=["torch"]),
]
