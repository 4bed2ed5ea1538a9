"""The hook's part in explaining a hang, and the harm that it must not do."""

import json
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

# Asks the hook's thread for the flight recorder, as the wrapper does.
ASKS_FOR_RECORDER = """
import json, os, socket
def recorded():
    notes = open(os.environ["CUTRIAGE_RANK_FOLDER"] + "/python-notes.tsv").read()
    address = [line for line in notes.splitlines() if "process-group" in line][-1].split()[-1]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect("\\0" + address)
        return json.load(connection.makefile())
"""

MAKES_GROUPS = (
    ASKS_FOR_RECORDER
    + """
import threading, warnings, torch, torch.distributed as dist
from datetime import timedelta
def seconds(group):
    return group._get_backend(torch.device("cpu")).options._timeout.total_seconds()
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1, timeout=timedelta(seconds=2))
groups = [dist.group.WORLD, dist.new_group(timeout=timedelta(seconds=3)), dist.new_group(timeout=timedelta(days=9))]
seen = {"timeouts": [seconds(group) for group in groups], "threads": len(threading.enumerate()), "changed": []}
warnings.simplefilter("ignore", FutureWarning)
for setter in (dist.distributed_c10d._set_pg_timeout, getattr(dist, "set_timeout", None)):
    if setter:
        group = dist.new_group()
        setter(timedelta(seconds=4), group)
        seen["changed"].append(seconds(group))
dist.all_reduce(torch.ones(4))
seen["recorded"] = recorded()
print(json.dumps(seen))
dist.destroy_process_group()
"""
)

# No release has lost these names yet, so this is a PyTorch in outline that has lost the one that LOST names.
LOSES_A_NAME = (
    ASKS_FOR_RECORDER
    + """
import sys
from datetime import timedelta
from types import SimpleNamespace as Thing
from cutriage_hook import process_groups
c10d = Thing(
    _update_default_pg=lambda pg: None,
    _new_process_group_helper=lambda store, timeout: timeout,
    set_timeout=lambda timeout: timeout,
    _world=Thing(pg_group_ranks={"group": [0]}, pg_names={"group": "0"}),
)
def dump(backend="gloo"):
    if backend == os.environ["LOST"]:
        raise ValueError(backend)
    return json.dumps(backend).encode()
native = Thing(_dump_fr_trace_json=dump)
sys.modules["torch"] = Thing(__version__="2.16.0", _C=Thing(_distributed_c10d=native))
sys.modules["torch.distributed.distributed_c10d"] = c10d
vars(c10d).pop(os.environ["LOST"], None)
process_groups.watch(c10d)

second, lengthened = timedelta(seconds=1), timedelta(seconds=50)
def recorder():
    c10d._update_default_pg(Thing(rank=lambda: 0, size=lambda: 1))
    return recorded()
parts = {
    "new": lambda: c10d._new_process_group_helper(Thing(timeout=lengthened), second) == lengthened,
    "changed": lambda: c10d.set_timeout(second) == lengthened,
    "members": lambda: recorder()["members"] == {"0": [0]},
    "gloo": lambda: "gloo" in recorder()["traces"],
    "nccl2": lambda: "nccl2" in recorder()["traces"],
}
for name, works in parts.items():
    try:
        assert works()
    except (AssertionError, AttributeError):
        print(name)
"""
)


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
    has_failed = "\tfailed\t" in (folder / "python-notes.tsv").read_text()
    assert has_failed == ("LOST" in variables)
    return done


@pytest.mark.parametrize("python", [sys.executable, TOOLS / "python-3.8/bin/python"])
def test_a_process_writes_its_stack_on_the_signal_that_its_file_names(python, tmp_path):
    assert "line 7 in ask" in run(python, tmp_path, ASKS_ITSELF).stdout


@pytest.fixture(scope="module", params=["torch-2.4", "torch-2.9", "torch", "torch-newest"])
def made_groups(request, tmp_path_factory):
    python = TOOLS / request.param / "bin/python"
    done = run(python, tmp_path_factory.mktemp("rank"), MAKES_GROUPS, CUTRIAGE_TIMEOUT_FACTOR="50")
    return {"tools": request.param, "stderr": done.stderr, **json.loads(done.stdout.splitlines()[-1])}


def test_every_groups_timeout_is_lengthened_up_to_twenty_days(made_groups):
    assert made_groups["timeouts"] == [100, 150, 20 * 86400]


def test_a_timeout_that_is_changed_later_is_lengthened_once(made_groups):
    assert set(made_groups["changed"]) == {200}


def test_the_job_sees_no_thread_of_the_hooks(made_groups):
    assert made_groups["threads"] == 1


def test_pytorch_has_no_complaint_about_the_recorders_variable(made_groups):
    assert "BUFFER_SIZE" not in made_groups["stderr"]


def test_the_recorder_has_the_groups_members_and_its_collectives(made_groups):
    recorded = made_groups["recorded"]
    assert recorded["members"]["0"] == [0]
    names = [entry["profiling_name"] for trace in recorded["traces"] for entry in trace.get("entries", [])]
    # The oldest release records only NCCL.
    assert names == ([] if made_groups["tools"] == "torch-2.4" else ["gloo:all_reduce"])


@pytest.mark.parametrize(
    ("release", "users", "expected"),
    [
        ("2.7.1", {}, {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"}),
        ("2.8.0+cu128", {}, {"TORCH_FR_BUFFER_SIZE": "2000"}),
        ("2.10.0", {}, {"TORCH_FR_BUFFER_SIZE": "2000"}),
        ("2.10.0", {"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}, {"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}),
        ("2.11.0", {}, {}),
    ],
)
def test_the_recorder_is_turned_on_by_the_name_that_its_release_reads(release, users, expected, tmp_path):
    code = f"""
import json, os, sys, types
from cutriage_hook import recorder
sys.modules["torch"] = types.SimpleNamespace(__version__="{release}")
recorder.turn_on()
print(json.dumps({{name: value for name, value in os.environ.items() if name.endswith("_BUFFER_SIZE")}}))
"""
    assert json.loads(run(TOOLS / "python-3.8/bin/python", tmp_path, code, **users).stdout) == expected


@pytest.mark.parametrize(
    ("lost", "parts"),
    [
        ("_new_process_group_helper", ["new"]),
        ("set_timeout", ["changed"]),
        ("_update_default_pg", ["members", "gloo", "nccl2"]),
        ("_world", ["members"]),
        ("gloo", ["gloo"]),
    ],
)
def test_an_internal_that_changes_costs_only_the_parts_that_need_it(lost, parts, tmp_path):
    done = run(TOOLS / "python-3.8/bin/python", tmp_path, LOSES_A_NAME, LOST=lost, CUTRIAGE_TIMEOUT_FACTOR="50")
    assert done.stdout.split() == parts
