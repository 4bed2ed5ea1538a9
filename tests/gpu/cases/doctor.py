"""The machine itself, which is recorded here for whoever reads the archive."""

from driver.case import Case, expect


def doctor_says_ready(work):
    run = work.run(work.machine.cutriage, "doctor", name="doctor")
    expect(run.exit_code == 0, f"doctor exited {run.exit_code}:\n{run.output().strip()}")


def driver_is_described(work):
    run = work.run("nvidia-smi", "--query", name="nvidia-smi")
    expect(run.exit_code == 0, run.last_line())


CASES = [
    Case("doctor.self-test", doctor_says_ready, seconds=90),
    Case("doctor.nvidia-smi", driver_is_described, commands=["nvidia-smi"], seconds=30),
]
