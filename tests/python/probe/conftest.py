"""Runs the scenarios in this folder under the probe, with each version of PyTorch."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tomllib
from evidence import Scenarios

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
TOOLS = Path(os.environ.get("CUTRIAGE_TEST_TOOLS", Path(sys.prefix).parent))
# The folders of the versions of PyTorch that the probe is tested with.
OLDEST = "torch-2.4"
MIDDLE = "torch-2.9"
NEWEST = "torch-newest"
WITH_FRAMEWORKS = "torch"
DEVICE = "device"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A folder with the C extension, the guard pages and the probe's settings."""
    folder = tmp_path_factory.mktemp("built")
    include = next((TOOLS / "torch/include").glob("python3*"))
    compile_ = ["cc", "-shared", "-fPIC", "-o"]
    subprocess.run([*compile_, folder / "rows.so", ROOT / "fixtures/explain/rows.c", f"-I{include}"], check=True)
    subprocess.run([*compile_, folder / "guard_pages.so", ROOT / "tests/support/guard_pages.c"], check=True)
    rules = tomllib.loads((ROOT / "profiles/index-rules.toml").read_text())["rule"]
    (folder / "probe.json").write_text(json.dumps({"rules": rules, "lasting_errors": ["device-side assert"]}))
    return folder


@pytest.fixture(scope="session")
def environment(built):
    """Gives the variables of a rank with this folder."""

    def variables(rank_folder):
        return {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(
                str(path) for path in [ROOT / "src/python", built, ROOT / "fixtures/explain"]
            ),
            # PyTorch starts far sooner once it is compiled, but nothing may be left in the checkout.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(TOOLS / "python-cache"),
            "CUTRIAGE_RANK_FOLDER": str(rank_folder),
            "CUTRIAGE_PROBE": str(built / "probe.json"),
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            "TORCHINDUCTOR_CACHE_DIR": str(TOOLS / "inductor-cache"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }

    return variables


@pytest.fixture(scope="session")
def run_scenarios(environment, built, tmp_path_factory):
    """Starts PyTorch once for a file of scenarios, each of which then runs in a fork of that process."""

    def run(torch, file, *, guarded=False, **variables):
        folder = Path(tempfile.mkdtemp(prefix="scenarios", dir=tmp_path_factory.getbasetemp()))
        variables = {**environment(folder), "CONDA_PREFIX": str(TOOLS / torch), **variables}
        if guarded:
            variables["LD_PRELOAD"] = str(built / "guard_pages.so")
        command = [TOOLS / torch / "bin/python", HERE / "scenarios" / file]
        if torch == DEVICE:
            command.insert(0, ROOT / "tests/device/run")
            variables["SIMULATED_FOLDER"] = str(folder)
        done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return Scenarios(folder, HERE / "scenarios" / file)

    return run


@pytest.fixture(scope="session", params=[NEWEST, MIDDLE, OLDEST])
def torch(request):
    return request.param
