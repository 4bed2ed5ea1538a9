"""The IPython extension of the `cutriage` Jupyter kernel. It shows each fault once, under the cell that had it."""

from __future__ import annotations

import faulthandler
import json
import os
import subprocess
import sys
import time
import traceback

from cutriage_hook import attempt
from cutriage_hook.run_files import RunFiles
from cutriage_notebook import GPU_ERROR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SANITIZER_FILES = ("sanitizer.log", "sanitizer.xml")
CELLS_FILE = "cells.jsonl"
ERRORS_FILE = "cell-errors.log"
# How long a cell that failed on the GPU waits for the sanitizer to say why.
SECONDS_FOR_THE_LOG = 2.0


class Reporter:
    def __init__(self) -> None:
        self._files = RunFiles()
        # The number and source of each cell so far, by the file name that its frames have.
        self._cells: dict[str, dict[str, Any]] = {}
        self._shown: list[str] = []
        self._context_is_dead = False
        self._log_sizes = self._sizes()

    def _path(self, name: str) -> str:
        return os.path.join(self._files.rank_folder, name)

    def _sizes(self) -> list[int]:
        paths = [self._path(name) for name in SANITIZER_FILES]
        return [os.path.getsize(path) if os.path.exists(path) else 0 for path in paths]

    def _append(self, name: str, text: str) -> None:
        with open(self._path(name), "a", encoding="utf-8", errors="replace") as file:
            file.write(text)

    def note_cell(self, name: str, number: int, source: str) -> None:
        """Saves only its name and number. The source may hold secrets, and is saved only if a fault needs it."""
        cell = {"file": name, "number": number}
        self._append(CELLS_FILE, json.dumps(cell) + "\n")
        self._cells[name] = {**cell, "source": source}

    def keep_the_stack_of_an_abort(self) -> None:
        """Standard error goes to the notebook through a thread, which an abort gives no time to run."""
        faulthandler.enable(os.open(self._path(ERRORS_FILE), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))

    def _save_sources_named_in_the_evidence(self) -> None:
        for name in (*SANITIZER_FILES, ERRORS_FILE):
            if os.path.exists(self._path(name)):
                with open(self._path(name), encoding="utf-8", errors="replace") as file:
                    evidence = file.read()
                for cell_file in [path for path in self._cells if os.path.basename(path) in evidence]:
                    self._append(CELLS_FILE, json.dumps(self._cells.pop(cell_file)) + "\n")

    def _wait_for_the_log(self) -> None:
        deadline = time.monotonic() + SECONDS_FOR_THE_LOG
        while self._sizes() == self._log_sizes and time.monotonic() < deadline:
            time.sleep(0.05)

    def after_cell(self, result: Any) -> None:
        error = result.error_in_exec
        # Once the GPU has failed, every later cell gets the same error.
        is_new_gpu_error = error is not None and not self._context_is_dead and GPU_ERROR.search(str(error))
        if is_new_gpu_error:
            self._append(ERRORS_FILE, "".join(traceback.format_exception(type(error), error, error.__traceback__)))
            self._wait_for_the_log()
        sizes = self._sizes()
        if is_new_gpu_error or sizes != self._log_sizes:
            self._log_sizes = sizes
            self._show_what_is_new()

    def _show_what_is_new(self) -> None:
        self._save_sources_named_in_the_evidence()
        command = [self._files.plan["program"], "__cell", self._files.run_folder, *self._shown]
        news = json.loads(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout)
        self._shown += news["findings"]
        self._context_is_dead = news["context_is_dead"]
        sys.stderr.write(news["text"])
        sys.stderr.flush()


def load_ipython_extension(shell: Any) -> None:
    reporter = Reporter()
    attempt("kernel", reporter.keep_the_stack_of_an_abort)
    name_cell = shell.compile.cache

    # A cell is noted before it runs, since a fault may abort the kernel.
    def name_and_note_cell(code: str, number: int = 0, raw_code: str | None = None) -> str:
        name: str = name_cell(code, number, raw_code)
        if raw_code is not None:
            attempt("kernel", lambda: reporter.note_cell(name, number, raw_code))
        return name

    def after_cell(result: Any) -> None:
        if result is not None and not attempt("kernel", lambda: reporter.after_cell(result)):
            print("cutriage could not check this cell. `cutriage report` shows what it has found.", file=sys.stderr)

    shell.compile.cache = name_and_note_cell
    shell.events.register("post_run_cell", after_cell)
