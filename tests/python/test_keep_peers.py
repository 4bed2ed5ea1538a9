"""Two attempts that run at once from one working folder keep the same original."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib

ROOT = Path(__file__).resolve().parents[2]
WRITE = "open('model.pt', 'w').write('new')"


def attempt(folder, name, job):
    """Runs the job as cutriage would, and gives the lock that shows its attempt to be running."""
    kept = folder / name / "kept"
    (kept / "stores").mkdir(parents=True)
    lock = (kept / "attempt.json").open("w")
    fcntl.flock(lock, fcntl.LOCK_EX)
    mark = folder / ".cutriage-unfinished" / name
    mark.parent.mkdir(exist_ok=True)
    mark.write_text(str(kept))
    settings = {
        "rules": tomllib.loads((ROOT / "profiles/keeping.toml").read_text()),
        "working_folder": str(folder),
        "folder": str(kept),
        "folder_elsewhere": ".cutriage-kept/1",
        "guarded": [str(kept), str(mark)],
    }
    (folder / name / "keeping.json").write_text(json.dumps(settings))
    start = f"import os, cutriage_keep; cutriage_keep.start('{name}/keeping.json'); {job}"
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "src/python")}
    subprocess.run([sys.executable, "-B", "-c", start], cwd=folder, env=variables, check=True)
    return lock


def original(folder, name):
    return Path(f"{folder}/{name}/kept/originals{folder}/model.pt")


@pytest.mark.parametrize("first_job", [WRITE, "os.remove('model.pt')"])
def test_the_later_attempt_shares_the_users_file(tmp_path, first_job):
    (tmp_path / "model.pt").write_text("old")
    with attempt(tmp_path, "first", first_job), attempt(tmp_path, "second", WRITE):
        assert original(tmp_path, "second").read_text() == "old"
        assert original(tmp_path, "second").samefile(original(tmp_path, "first"))


def test_an_attempt_that_has_ended_is_not_asked(tmp_path):
    (tmp_path / "model.pt").write_text("old")
    attempt(tmp_path, "first", WRITE).close()
    (tmp_path / "model.pt").write_text("the user's newer file")
    attempt(tmp_path, "second", WRITE).close()
    assert original(tmp_path, "second").read_text() == "the user's newer file"
