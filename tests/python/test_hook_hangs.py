"""The hook's part in explaining a hang, and the harm that it must not do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

OURS = Path(__file__).resolve().parents[2] / "src" / "python"
TOOLS = Path(os.environ.get("CUTRIAGE_TEST_TOOLS", "/nowhere"))

# The file that the wrapper would find, and what the hook writes there on the signal in its name.
ASKS_ITSELF = """
import os
def ask():
    for descriptor in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{descriptor}"
        if os.path.exists(link) and "cutriage-stacks-" in os.readlink(link):
            os.kill(os.getpid(), int(os.readlink(link).split("-")[-1].split()[0]))
            print(open(link).read())
ask()
"""

MAKES_GROUPS = """
import threading, torch, torch.distributed as dist
from datetime import timedelta
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1, timeout=timedelta(seconds=2))
groups = [dist.group.WORLD, dist.new_group(timeout=timedelta(seconds=3)), dist.new_group(timeout=timedelta(days=9))]
print([group._get_backend(torch.device("cpu")).options._timeout.total_seconds() for group in groups])
print(len(threading.enumerate()))
dist.destroy_process_group()
"""


def run(python, folder, code, **variables):
    environment = {
        **os.environ,
        "PYTHONPATH": str(OURS),
        "PYTHONDONTWRITEBYTECODE": "1",
        "CUTRIAGE_RANK_FOLDER": str(folder),
        "GLOO_SOCKET_IFNAME": "lo",
        **variables,
    }
    command = [python, "-c", code]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200, check=False)
    assert done.returncode == 0, done.stderr
    assert "\tfailed\t" not in (folder / "python-notes.tsv").read_text()
    return done


@pytest.mark.parametrize("python", [sys.executable, TOOLS / "python-3.8/bin/python"])
def test_a_process_writes_its_stack_on_the_signal_that_its_file_names(python, tmp_path):
    assert "line 7 in ask" in run(python, tmp_path, ASKS_ITSELF).stdout


@pytest.fixture(scope="module", params=["torch", "torch-2.5"])
def made_groups(request, tmp_path_factory):
    python = TOOLS / request.param / "bin/python"
    return run(python, tmp_path_factory.mktemp("rank"), MAKES_GROUPS, CUTRIAGE_TIMEOUT_FACTOR="50")


def test_every_groups_timeout_is_lengthened_up_to_twenty_days(made_groups):
    assert made_groups.stdout.splitlines()[0] == str([100.0, 150.0, 20 * 86400.0])


def test_the_job_sees_no_thread_of_the_hooks(made_groups):
    assert made_groups.stdout.splitlines()[1] == "1"
