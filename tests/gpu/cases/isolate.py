"""A search on a real GPU, which must be usable again at once after each fault and each stop."""

from driver.case import Case, expect


def the_cure_is_found(work):
    run = work.cutriage(work.python, work.fixture("benchmark_job.py"), subcommand="isolate")
    isolation = run.report()["isolation"]
    expect(isolation["cure"] == ["cudnn-benchmark"], f"the cure is {isolation['cure']}: {isolation['ending']}")
    expect(isolation["last_step"] == 27, f"the cured runs were stopped at step {isolation['last_step']}")
    return f"It took {isolation['runs']} runs."


CASES = [Case("isolate", the_cure_is_found, packages=["torch"], seconds=300)]
