"""The hook's part in `isolate`: it notes what a job uses, and holds a switch against the job's own code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
OURS = HERE.parents[1] / "src" / "python"
TOOLS = Path(os.environ.get("CUTRIAGE_TEST_TOOLS", Path.home() / ".cache" / "cutriage-tools"))
SETTINGS = ["cudnn-benchmark", "cudnn", "sdpa-flash", "sdpa-efficient", "sdpa-cudnn", "tf32"]
COMPILER = ["inductor-graphs", "max-autotune"]
OTHERS = ["cublaslt", "expandable-segments", "graphed-callables"]


def run(folder, *arguments, python=sys.executable, variables=(), **switching):
    """Runs a job as a rank of `isolate`. Returns what it printed, and what the hook noted that it uses."""
    rank, part = folder / "ranks" / "0", folder / "parts" / "part"
    rank.mkdir(parents=True)
    part.mkdir(parents=True)
    (rank / "status.json").write_text('{"part": "part"}')
    asked = {"watched_variables": ["WATCHED"], "watched_flags": [], "held_variables": [], "pins": [], **switching}
    (part / "plan.json").write_text(json.dumps({"switching": asked}))
    environment = {
        **os.environ,
        "PYTHONPATH": str(OURS),
        "PYTHONPYCACHEPREFIX": str(TOOLS / "python-cache"),
        "CUTRIAGE_RANK_FOLDER": str(rank),
        "CUTRIAGE_SWITCHES": "1",
        **dict(variables),
    }
    done = subprocess.run([python, *arguments], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    rows = [line.split("\t") for line in (rank / "python-notes.tsv").read_text().splitlines()]
    assert [detail for _, event, detail in rows if event == "failed"] == []
    return done.stdout, {detail for _, event, detail in rows if event == "uses"}


def scenarios(folder, release, *arguments, pins):
    python = TOOLS / release / "bin" / "python"
    printed, uses = run(folder, HERE / "switch_scenarios.py", *arguments, python=python, pins=pins)
    return json.loads(printed), uses


def test_with_no_switch_on_the_job_gets_what_it_asks_for_and_that_is_noted(tmp_path):
    seen, uses = scenarios(tmp_path, "torch", "--compile", pins=[])
    assert seen == {
        "benchmark": True,
        "flags": [True, True],
        "attention": "flash",
        "only flash": "flash",
        "others": [True, True, False],
        "tf32": [True, True],
        "mode": [True, True],
        "config": True,
        "graphs": 1,
    }
    assert uses >= {
        "compile",
        "fullgraph",
        *(f"sets {pin}" for pin in SETTINGS),
        *(f"asks-for {pin}" for pin in COMPILER),
    }


@pytest.mark.parametrize(("release", "no_compile"), [("torch-2.4", "compile"), ("torch-newest", "eager-stance")])
def test_each_pin_holds_however_the_job_sets_it(tmp_path, release, no_compile):
    seen, _ = scenarios(tmp_path, release, "--compile", pins=[*SETTINGS, *COMPILER, *OTHERS, no_compile])
    assert seen == {
        "benchmark": False,
        "flags": [False, False],
        "attention": "math",
        "only flash": "math",
        "others": [False, False, True],
        "tf32": [False, False],
        "mode": [False, False],
        "config": False,
        "graphs": 0,
    }


def test_one_pin_leaves_the_other_settings_alone(tmp_path):
    seen, _ = scenarios(tmp_path, "torch-2.9", pins=["sdpa-flash", "cudnn-benchmark"])
    assert seen == {
        "benchmark": False,
        "flags": [True, False],
        "attention": "math",
        "only flash": "math",
        "others": [True, True, False],
        "tf32": [True, True],
    }


def test_what_pytorch_reads_for_itself_is_not_the_jobs_doing(tmp_path):
    code = "import torch._dynamo; torch.nn.BatchNorm1d(2)(torch.ones(2, 2)); torch.backends.cudnn.benchmark"
    _, uses = run(tmp_path, "-c", code, watched_variables=["TORCH_USE_RTLD_GLOBAL"])
    assert uses == {"survey", "torch", "reads cudnn-benchmark"}


def test_a_held_variable_outlasts_all_that_the_job_does_to_its_environment(tmp_path):
    code = """
import os
def show(): print(os.environ.get("ON"), os.environ.get("GONE"), os.environ["LIST"], flush=True)
show()
os.environ.update(ON="0", GONE="1", LIST="b:1,c:3")
show()
del os.environ["ON"]
os.environ.clear()
os.getenv("WATCHED")
os.system('echo "$ON $GONE $LIST"')
"""
    changes = {"ON": {"force": "1"}, "GONE": {"force": ""}, "LIST": {"with": "b:2"}}
    held = [{"name": name, "change": change} for name, change in changes.items()]
    python = TOOLS / "python-3.8" / "bin" / "python"
    variables = {"ON": "0", "GONE": "1", "LIST": "a:1"}
    printed, uses = run(tmp_path, "-c", code, python=python, variables=variables, held_variables=held)
    assert printed.splitlines() == ["1 None a:1,b:2", "1 None c:3,b:2", "1  b:2"]
    assert uses >= {"reads WATCHED", "sets ON"}


def test_a_flag_is_noted_only_if_the_parser_takes_it_and_its_value(tmp_path):
    code = """
import argparse, json
parser = argparse.ArgumentParser()
serve = parser.add_subparsers().add_parser("serve")
serve.add_argument("--eager", action="store_true")
serve.add_argument("--cache", action=argparse.BooleanOptionalAction)
serve.add_argument("--backend", choices=["a", "b"], default="a")
serve.add_argument("-cc", type=json.loads)
parser.parse_args()
"""
    changing = ["--no-cache", "--backend b", "-cc.other none"]
    idle = ["--eager", "--backend a", "-cc.mode none"]
    flags = [*changing, *idle, "--backend c", "--unknown"]
    _, uses = run(tmp_path, "-c", code, "serve", "--eager", "--cache", '-cc={"mode": "NONE"}', watched_flags=flags)
    taken = {f"takes {flag}" for flag in changing + idle}
    assert uses == {"survey", "parser", *taken, *(f"changed-by {flag}" for flag in changing)}


def test_a_parser_that_knows_no_flag_counts_only_if_it_is_a_servers(tmp_path):
    code = "import argparse; parser = argparse.ArgumentParser(); parser.add_argument('{}'); parser.parse_args()"
    for option, expected in [("--seconds", {"survey"}), ("--port", {"survey", "parser"})]:
        folder = tmp_path / option
        folder.mkdir()
        assert run(folder, "-c", code.format(option), watched_flags=["--eager"])[1] == expected


def test_outside_isolate_none_of_it_is_loaded(tmp_path):
    code = "import sys; print('cutriage_switches' in sys.modules)"
    assert run(tmp_path, "-c", code, variables={"CUTRIAGE_SWITCHES": ""}) == ("False\n", set())
