"""A compiled operator with one kernel for every device, which PyTorch runs before any dispatch mode."""

import signal

import pytest


@pytest.fixture(scope="module")
def ran(run_scenarios, torch):
    return run_scenarios(torch, "composites.py", guarded=True)


def test_its_overrun_leaves_it_running_with_its_line_and_a_way_to_load_it(ran):
    outcome = ran["overrun"]
    operator = outcome.running["operator"]
    assert outcome.status == -signal.SIGSEGV
    assert (operator["name"], operator["kind"], operator["parameters"]) == (
        "catch_all::fill",
        "custom",
        ["out", "count"],
    )
    assert outcome.running["place"]["line"] == ran.line("catch_all.fill(")
    assert operator["recipe"]["callee"] == "torch.ops.catch_all.fill"
    assert operator["recipe"]["statements"] == [f"torch.ops.load_library('{ran.folder / 'catch_all.so'}')"]


def test_each_call_is_recorded_once_however_it_is_made(ran):
    assert ran["each_way_of_calling"].names().count("catch_all::wave") == 4


def test_autograd_torchscript_and_torch_compile_still_see_through_it(ran):
    outcome = ran["transformed"]
    assert set(outcome.result) == {1.0}
    assert outcome.names().count("catch_all::wave") == 1
