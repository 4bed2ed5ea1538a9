"""Runs a notebook's code cells in this process, from the top, and leaves the file as it was.

Usage: python -c SOURCE NOTEBOOK. With IPython installed, magics and `!` lines work as they do in Jupyter.
"""

from __future__ import annotations

import json
import linecache
import os
import re
import sys
import traceback
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    RunCell = Callable[[str, str], None]

# In the name of a cell's file, between the notebook's path and the cell's number.
CELL_MARK = "#cell"
# After one of these the GPU is of no more use to the process.
GPU_ERROR = re.compile(r"CUDA error|CUDA_ERROR|cudaError|CUDNN_STATUS|CUBLAS_STATUS|device-side assert")
# The lines with which a session installs cutriage, exports itself and calls cutriage. They would start another check.
OWN_LINE = re.compile(
    r"""^([ \t]*)(
        %notebook\ .*
        | !\s?(python3?\ -m\ )?cutriage(\ [^;&|\n]*)?
        | [!%]pip\ install(\ -\S+)*\ (\S*/)?cutriage([-.=]\S*)?
    )[ \t]*$""",
    re.MULTILINE | re.VERBOSE,
)


class Cell:
    def __init__(self, number: int, saved: dict[str, Any]) -> None:
        self.number = number
        source = "".join(saved.get("source", ""))
        self.own_lines = [line.group().strip() for line in OWN_LINE.finditer(source)]
        self.source = OWN_LINE.sub(r"\1pass", source)
        self.tags: list[str] = saved.get("metadata", {}).get("tags", [])
        self.execution_count: int = saved.get("execution_count") or 0
        self.output_types = [output.get("output_type") for output in saved.get("outputs", [])]


def ipython_runner() -> RunCell | None:
    try:
        from IPython.core.compilerop import CachingCompiler
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config
    except ImportError:
        return None

    class Compiler(CachingCompiler):
        cell_name = ""

        def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
            return Compiler.cell_name

    # `%%capture` and `%run` show an error and then return as if all went well.
    shown_errors: list[BaseException] = []

    class Shell(InteractiveShell):
        def enable_gui(self, gui: object = None) -> None:
            """`%matplotlib inline` asks for this, and there is no window to serve."""

        def showtraceback(self, *arguments: Any, **options: Any) -> None:
            """The error is raised again after the cell, so Python prints it."""
            shown_errors.append(sys.exc_info()[1] or RuntimeError("IPython reported an error"))

        def showsyntaxerror(self, *arguments: Any, **options: Any) -> None:
            self.showtraceback()

    config = Config()
    config.HistoryManager.enabled = False
    shell: Any = Shell.instance(config=config, compiler_class=Compiler)

    def run(source: str, name: str) -> None:
        Compiler.cell_name = name
        shown_errors.clear()
        shell.run_cell(source, store_history=True).raise_error()
        if shown_errors:
            raise shown_errors[0]

    return run


def plain_runner() -> RunCell:
    module = types.ModuleType("__main__")
    sys.modules["__main__"] = module

    def run(source: str, name: str) -> None:
        # IPython drops leading blank lines, and cutriage counts lines as it does.
        source = re.sub(r"\A\s*\n", "", source)
        # Tracebacks, Triton and Numba read a function's source from here.
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        try:
            code = compile(source, name, "exec", dont_inherit=True)
        except SyntaxError as error:
            if (error.text or "").lstrip().startswith(("%", "!")):
                raise SystemExit(f"cutriage: {name} needs IPython: {sys.executable} -m pip install ipython") from None
            raise
        exec(code, module.__dict__)  # noqa: S102

    return run


def session_went_on(cell: Cell, cells: list[Cell]) -> bool:
    """Whether the saved session carried on after this cell failed, as one does after a typing mistake."""
    if not 0 < cell.execution_count < max(other.execution_count for other in cells):
        return False
    # Older releases of IPython export a history with no outputs at all.
    return "error" in cell.output_types or not any(other.output_types for other in cells)


def print_error(kind: type[BaseException], error: BaseException, frames: types.TracebackType | None) -> None:
    """Prints from the first cell's frame on. Before Python 3.13, the default printer cannot show a cell's lines."""
    while frames is not None and CELL_MARK not in frames.tb_frame.f_code.co_filename:
        frames = frames.tb_next
    traceback.print_exception(kind, error, frames)


def run_notebook(path: str) -> BaseException | None:
    """Returns the error that the run ends with, if any."""
    with open(path, encoding="utf-8-sig") as file:
        saved = [cell for cell in json.load(file)["cells"] if cell.get("cell_type") == "code"]
    cells = [Cell(number, cell) for number, cell in enumerate(saved, start=1)]
    to_run = [cell for cell in cells if "skip-execution" not in cell.tags and cell.source.strip()]
    run = ipython_runner() or plain_runner()
    last_error = None
    for cell in to_run:
        for line in cell.own_lines:
            print(f"cutriage: skipping `{line}` in cell {cell.number}", file=sys.stderr)
        try:
            run(cell.source, f"{path}{CELL_MARK}{cell.number}")
        except SystemExit as ending:
            if ending.code not in (0, None):
                return ending
            if cell is not to_run[-1]:
                return SystemExit(f"cutriage: cell {cell.number} ended the program, so the cells after it never ran")
        except Exception as error:
            is_expected = "raises-exception" in cell.tags
            if GPU_ERROR.search(str(error)) or not (is_expected or session_went_on(cell, cells)):
                return error
            print(f"cutriage: going on past the {type(error).__name__} in cell {cell.number}", file=sys.stderr)
            if not is_expected:
                last_error = error
    return last_error


def main() -> None:
    path = os.path.abspath(sys.argv[1])
    # As in Jupyter, the working folder is the notebook's, and there are no arguments.
    os.chdir(os.path.dirname(path))
    sys.argv = [path]
    os.environ.setdefault("MPLBACKEND", "agg")
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = print_error
    error = run_notebook(path)
    if error is not None:
        raise error


if __name__ == "__main__":
    main()
