"""The hook counts optimizer steps and keeps each batch's indices, in every run."""

import pytest
from conftest import NEWEST, OLDEST


@pytest.fixture(scope="module", params=[OLDEST, NEWEST])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def ran(run_scenarios, version):
    return run_scenarios(version, "counting.py", CUTRIAGE_PROBE="")


@pytest.fixture(scope="module")
def bare(run_scenarios, version):
    return run_scenarios(version, "counting.py", PYTHONPATH="")


@pytest.mark.parametrize("name", ["in_process", "unbatched", "workers", "out_of_order"])
def test_each_batch_has_its_own_indices_and_the_step_at_which_it_was_drawn(ran, name):
    result = ran[name].result
    assert result["batches"] == result["given"]
    assert result["steps"] == len(result["given"]) > 2


def test_keys_that_are_no_integers_are_neither_kept_nor_used_up(ran):
    result = ran["other_keys"].result
    assert result["given"] == [[7, 8], [1], [6, 5]]
    assert {len(samples) for _, samples in result["batches"]} == {0}


def test_an_optimizer_that_wraps_another_counts_once(ran):
    assert ran["wrapped"].result == 3


def test_a_compiled_step_is_counted(ran):
    assert ran["compiled_step"].result["steps"] == 12


@pytest.mark.parametrize("name", ["compiled_step", "compiled_whole", "compiled_loop"])
def test_torch_compile_makes_the_same_graphs_and_warnings_as_with_no_hook(ran, bare, name):
    assert ran[name].result["graphs"] == bare[name].result["graphs"]
