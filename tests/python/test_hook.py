"""The hook's base: it loads, stays out of the job's way, and tells cutriage that it was there."""

import os
import subprocess
import sys
from pathlib import Path

OURS = Path(__file__).resolve().parents[2] / "src" / "python"


def python(folder, code, *, path=(OURS,), flags=(), **variables):
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(str(entry) for entry in path),
        "PYTHONDONTWRITEBYTECODE": "1",
        "CUTRIAGE_RANK_FOLDER": str(folder),
        **variables,
    }
    command = [sys.executable, *flags, "-c", code]
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def notes(folder, event):
    rows = [line.split("\t") for line in (folder / "python-notes.tsv").read_text().splitlines()]
    return [(pid, detail) for pid, name, detail in rows if name == event]


def test_a_process_and_its_child_each_note_that_the_hook_loaded(tmp_path):
    child = "import os; print(os.getpid())"
    done = python(tmp_path, f"import subprocess, sys; {child}; subprocess.run([sys.executable, '-c', {child!r}])")
    assert {pid for pid, _ in notes(tmp_path, "loaded")} == set(done.stdout.split())


def test_an_isolated_python_leaves_no_note(tmp_path):
    python(tmp_path, "pass", flags=["-I"])
    assert not (tmp_path / "python-notes.tsv").exists()


def test_the_path_and_signal_handlers_are_as_they_were(tmp_path):
    code = """
import signal, sys
print(sys.path, 'sitecustomize' in sys.modules)
print([signal.getsignal(number) for number in range(1, signal.SIGRTMIN - 2)])
"""
    with_hook = python(tmp_path, code, path=[OURS, tmp_path])
    without = python(tmp_path, code, path=[tmp_path])
    assert (with_hook.stdout, with_hook.stderr) == (without.stdout, without.stderr)


def test_the_users_own_sitecustomize_runs_once_and_keeps_its_name(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs'); VALUE = 7")
    done = python(tmp_path, "import sitecustomize; print(sitecustomize.VALUE)", path=[OURS, tmp_path])
    assert done.stdout == "theirs\n7\n"


def test_an_error_in_the_users_sitecustomize_is_shown_as_before(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("raise ValueError('theirs')")
    assert python(tmp_path, "pass", path=[OURS, tmp_path]).stderr == python(tmp_path, "pass", path=[tmp_path]).stderr


def test_nothing_heavy_is_imported(tmp_path):
    code = "import sys; print(*sys.modules)"
    added = set(python(tmp_path, code).stdout.split()) - set(python(tmp_path, code, path=[tmp_path]).stdout.split())
    assert "cutriage_hook" in added
    assert not added & {"typing", "json", "re", "enum", "pathlib", "collections", "logging"}


def test_a_callback_runs_once_after_the_import_and_not_when_the_module_is_only_found(tmp_path):
    (tmp_path / "late.py").write_text("VALUE = 3")
    code = """
import cutriage_hook, importlib, importlib.util
cutriage_hook.after_import('late', lambda module: print('after', module.VALUE))
importlib.util.find_spec('late')
print('found')
import late
print(type(late.__loader__).__name__, type(late.__spec__.loader).__name__)
importlib.reload(late)
"""
    assert python(tmp_path, code).stdout == "found\nafter 3\nSourceFileLoader SourceFileLoader\n"


def test_a_callback_for_a_module_already_imported_runs_at_once(tmp_path):
    code = "import cutriage_hook; cutriage_hook.after_import('os', lambda module: print(module.__name__))"
    assert python(tmp_path, code).stdout == "os\n"


def test_a_failing_callback_is_noted_and_the_job_goes_on(tmp_path):
    code = "import cutriage_hook; cutriage_hook.after_import('colorsys', lambda _: 1 / 0); import colorsys"
    assert python(tmp_path, code).stderr == ""
    [(_, detail)] = notes(tmp_path, "failed")
    assert detail == "after importing colorsys: ZeroDivisionError: division by zero"


def test_our_packages_import_although_our_folder_left_the_path(tmp_path):
    code = "import importlib.util; print(importlib.util.find_spec('cutriage_probe').origin)"
    assert Path(python(tmp_path, code).stdout.strip()).parent == OURS / "cutriage_probe"


def test_the_probe_loads_only_when_asked_for(tmp_path):
    code = "import sys; print('cutriage_probe' in sys.modules)"
    assert python(tmp_path, code).stdout == "False\n"
    assert python(tmp_path, code, CUTRIAGE_PROBE="1").stdout == "True\n"


def test_a_missing_rank_folder_does_not_disturb_the_job(tmp_path):
    done = python(tmp_path, "print('ran')", CUTRIAGE_RANK_FOLDER=str(tmp_path / "gone"))
    assert (done.stdout, done.stderr) == ("ran\n", "")
