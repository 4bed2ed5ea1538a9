"""When the probe attaches, when it does not, and what it notes as a process ends."""

import subprocess

from conftest import NEWEST, TOOLS


def run(environment, folder, code, python=TOOLS / NEWEST / "bin/python"):
    done = subprocess.run([python, "-c", code], env=environment(folder), cwd=folder, capture_output=True, check=False)
    lines = (folder / "python-notes.tsv").read_text().splitlines()
    return done, {event: detail for _, event, detail in (line.split("\t") for line in lines)}


def test_it_waits_on_python_3_8_and_does_not_import_torch_itself(environment, tmp_path):
    done, notes = run(
        environment, tmp_path, "import sys; print('torch' in sys.modules)", TOOLS / "python-3.8/bin/python"
    )
    assert (done.stdout, done.stderr) == (b"False\n", b"")
    assert "probe-waiting" in notes
    assert "failed" not in notes


def test_a_torch_that_is_too_old_is_noted_and_left_alone(environment, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '1.13.1+cu117'")
    done, notes = run(environment, tmp_path, "import torch")
    assert (done.returncode, notes["probe-old-torch"]) == (0, "1.13.1+cu117")
    assert not (tmp_path / "probe").exists()


def test_an_uncaught_error_is_tied_to_its_operation_even_if_a_thread_imported_torch(environment, tmp_path):
    code = """
import threading
thread = threading.Thread(target=__import__, args=['torch'])
thread.start()
thread.join()
import torch
try:
    torch.ones(2)[torch.arange(3)]
except IndexError as error:
    raise ValueError('wrapped') from error
"""
    done, notes = run(environment, tmp_path, code)
    assert done.returncode == 1
    assert (notes["uncaught"], notes["uncaught-operation"]) == ("ValueError: wrapped", "2")
