"""A server that cutriage stops. Only a real sanitizer shows whether it still sums up once a worker has been killed."""

import shlex

from driver.case import Case, expect
from driver.workspace import free_port


def check_server(work, index, subcommand="run"):
    job, port = str(work.fixture("server_job.py")), str(free_port())
    client = shlex.join([work.python, job, "send", port, str(index)])
    options = ["--ready", f"http://127.0.0.1:{port}/health", "--client", client]
    return work.cutriage(*options, work.python, job, "serve", port, subcommand=subcommand)


def a_stopped_server_is_clean(work):
    run = check_server(work, 3)
    expect(run.report()["verdict"] == "clean" and run.exit_code == 0, f"it is {run.verdict()}")
    expect("the answer is 200" in run.output(), "the client got no answer")


def a_workers_fault_ends_the_run(work):
    run = check_server(work, 10)
    expect(run.first_finding()["kind"] == "assert" and run.exit_code == 99, f"it is {run.verdict()}")


CASES = [
    Case("server.healthy", a_stopped_server_is_clean, packages=["torch"]),
    Case("server.fault", a_workers_fault_ends_the_run, packages=["torch"]),
]
