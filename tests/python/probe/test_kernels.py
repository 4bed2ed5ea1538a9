"""Triton's launches, which no dispatcher sees."""

import signal

import pytest
from conftest import NEWEST


@pytest.fixture(scope="module")
def ran(run_scenarios):
    return run_scenarios(NEWEST, "launches.py", guarded=True)


def test_a_triton_launch_has_its_grid_and_the_constants_that_were_chosen(ran):
    entry = ran["compiled"].last("double_kernel")
    keywords = {keyword["name"]: keyword["value"]["literal"] for keyword in entry["keywords"]}
    assert (entry["operator"]["kind"], entry["grid"]) == ("triton", [2])
    assert keywords == {"KIND": "triton.language.float32", "num_warps": "2", "BLOCK": "8"}
    assert entry["place"]["line"] == ran.line("double_kernel[lambda")


def test_a_kernel_of_the_main_script_is_copied_with_its_helpers_and_called_past_its_heuristics(ran):
    recipe = ran["compiled"].last("double_kernel")["operator"]["recipe"]
    script = "\n".join(recipe["statements"])
    assert recipe["callee"] == "double_kernel.fn"
    assert all(
        part in script for part in ["import triton.language as tl", "STEP = ", "def doubled", "def double_kernel"]
    )
    assert "scenario" not in script


def test_an_interpreted_kernel_that_overruns_is_left_running(ran):
    outcome = ran["interpreted"]
    operator = outcome.running["operator"]
    assert outcome.status == -signal.SIGSEGV
    assert (operator["name"], operator["parameters"]) == ("shift_kernel", ["out", "source", "amount", "BLOCK"])
    assert operator["recipe"]["variables"] == {"TRITON_INTERPRET": "1"}
