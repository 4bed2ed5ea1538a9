"""Notes each test's start and end in the rank's folder, so that a fault can be put down to a test.

The hook adds this plugin to every pytest of a job. It changes no result and prints nothing. Only a
batch gives it orders, in the JSON file that CUTRIAGE_PYTEST_ORDERS names: `only` lists the tests to
run, and `stop_on` the errors after which the process is to run no more.

The hook imports it before pytest does, hence: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import TYPE_CHECKING, Any

# pytest itself is still being imported when this module is.
import pluggy

from cutriage_hook import attempt, rank_folder

if TYPE_CHECKING:
    from collections.abc import Generator

    import pytest

FILE_NAME = "tests.jsonl"
ORDERS_VARIABLE = "CUTRIAGE_PYTEST_ORDERS"
# Set while a session runs, so that a pytest which one of its tests starts keeps no journal.
RUNNING = "CUTRIAGE_PYTEST_RUNNING"
LONGEST_MESSAGE = 2000

hookimpl = pluggy.HookimplMarker("pytest")


def pytest_configure(config: pytest.Config) -> None:
    attempt("pytest", lambda: _start(config))


def _start(config: pytest.Config) -> None:
    folder = rank_folder()
    if folder is None or config.option.collectonly:
        return
    worker = getattr(config, "workerinput", None)
    if worker is None:
        if RUNNING in os.environ:
            return
        os.environ[RUNNING] = "1"
        config.add_cleanup(_leave)
    elif not worker.get(RUNNING):
        return
    journal = Journal(config, os.path.join(folder, FILE_NAME), worker["workerid"] if worker else None)
    config.pluginmanager.register(journal)


def _leave() -> None:
    os.environ.pop(RUNNING, None)


def _read_orders() -> dict[str, Any]:
    path = os.environ.get(ORDERS_VARIABLE)
    if not path:
        return {}
    with open(path, encoding="utf-8") as file:
        orders: dict[str, Any] = json.load(file)
    return orders


def _options_of(config: pytest.Config) -> list[str]:
    """pytest's arguments, less the paths and tests among them."""
    options = [str(word) for word in config.invocation_params.args]
    options.reverse()
    for path in config.option.file_or_dir or []:
        if path in options:
            options.remove(path)
    options.reverse()
    return options


def _errors_of(report: Any) -> list[str]:
    """The text of the exception and then of those that led to it, without any traceback."""
    messages = []
    for _, crash, _ in reversed(getattr(report.longrepr, "chain", [])):
        if crash is not None:
            messages.append(crash.message[:LONGEST_MESSAGE])
    if not messages and report.failed:
        return [str(report.longrepr)[-LONGEST_MESSAGE:]]
    return messages


def _message_of(report: Any) -> str:
    return "\n".join(_errors_of(report))


def _skip_reason(reports: list[Any]) -> str | None:
    """It is no part of the message, since it may name an error that the test did not meet."""
    for report in reports:
        if report.skipped and isinstance(report.longrepr, tuple):
            _file, _line, reason = report.longrepr
            return str(reason).replace("Skipped: ", "", 1)[:LONGEST_MESSAGE]
    return None


def _wait_for_gpu() -> str | None:
    """Waits for the test's kernels, and gives their error, or "" for none. None if PyTorch is not using CUDA."""
    try:
        cuda = sys.modules["torch"].cuda
        # A test may have left a mock in place of is_initialized.
        if cuda._initialized is not True:
            return None
    except Exception:
        return None
    try:
        cuda.synchronize()
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:LONGEST_MESSAGE]
    return ""


class Journal:
    def __init__(self, config: pytest.Config, path: str, worker: str | None) -> None:
        self._folder = str(config.invocation_params.dir)
        self._orders = _read_orders()
        self._worker = worker
        self._reports: list[Any] = []
        # Tests patch open, time and json freely, so what is needed later is kept now.
        self._file = open(path, "ab", buffering=0)  # noqa: SIM115
        self._clock = time.perf_counter
        self._encode = json.JSONEncoder().encode
        self._pid = os.getpid()
        self._ids: dict[Any, str] = {}
        config.add_cleanup(self._file.close)
        if self._orders.get("only") is not None:
            # This process would overwrite the first one's --junitxml with a part of the tests.
            config.option.xmlpath = None
        if worker is None:
            arguments = [str(word) for word in config.invocation_params.args]
            self._write("session", cwd=self._folder, arguments=arguments, options=_options_of(config))

    def _write(self, event: str, **fields: object) -> None:
        """A single write keeps the line whole among those of other workers."""
        line = {"event": event, "pid": self._pid, "worker": self._worker, **fields}
        attempt("pytest", lambda: self._file.write(self._encode(line).encode() + b"\n"))

    def _id_of(self, node: Any) -> str:
        """The test as pytest takes it on a command line in the working folder, which its nodeid need not be."""
        if node not in self._ids:
            path = str(getattr(node, "path", None) or node.fspath)
            _, separator, name = node.nodeid.partition("::")
            whole = os.path.relpath(path, self._folder) + separator + name
            # A name that is not UTF-8 would make the line unreadable.
            self._ids[node] = whole.encode("utf-8", "replace").decode()
        return self._ids[node]

    @hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[RUNNING] = True

    @hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error:
            self._write("worker-died", name=node.gateway.id)

    @hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is None and not outcome.get_result().passed:
            report = outcome.get_result()
            self._write(
                "end",
                test=self._id_of(collector),
                outcome=report.outcome,
                message=_message_of(report),
                skip_reason=_skip_reason([report]),
            )

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        # Before the other plugins, since xdist adds a test's group to its nodeid.
        for item in items:
            self._id_of(item)
        yield
        only = self._orders.get("only")
        if only is not None:
            by_id = {self._id_of(item): item for item in items}
            items[:] = [by_id[test] for test in only if test in by_id]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Every worker collects the same tests.
        if self._worker in (None, "gw0"):
            self._write("collected", tests=[self._id_of(item) for item in session.items])

    def pytest_runtest_logreport(self, report: Any) -> None:
        # xdist's controller hears of every test, and runs none.
        if self._ids:
            self._reports.append(report)

    @hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._reports = []
        self._write("start", test=self._id_of(item))
        since = self._clock()
        outcome = yield
        # After Ctrl-C or pytest.exit, the test has no result.
        if outcome.excinfo is None:
            attempt("pytest", lambda: self._end(item, since))
        else:
            self._write("end", test=self._id_of(item), outcome="interrupted")

    def _end(self, item: pytest.Item, since: float) -> None:
        outcome = "passed"
        if any(report.failed for report in self._reports):
            outcome = "failed"
        elif any(report.skipped for report in self._reports):
            outcome = "skipped"
        message = "\n".join(_message_of(report) for report in self._reports if report.longrepr)
        gpu_error = _wait_for_gpu()
        seconds = round(self._clock() - since, 3)
        test = self._id_of(item)
        causes = [_errors_of(report)[-1] for report in self._reports if report.failed]
        self._write(
            "end",
            test=test,
            outcome=outcome,
            message=message,
            causes=causes,
            skip_reason=_skip_reason(self._reports),
            gpu_error=gpu_error,
            seconds=seconds,
        )

        # Where the GPU could be asked, its answer counts, since the error may have been a child process's.
        evidence = message if gpu_error is None else gpu_error
        if any(phrase in evidence for phrase in self._orders.get("stop_on", [])):
            item.session.shouldfail = "the CUDA context is dead; cutriage runs the other tests in a new process"
