"""The probe names a call that wrote beside an argument, and no call that had reason to."""

import json

import pytest
from conftest import NEWEST, OLDEST


@pytest.fixture(scope="module", params=[NEWEST, OLDEST])
def ran(request, run_scenarios):
    return run_scenarios(request.param, "edges.py")


def overrun(outcome):
    """The operator, the first and last byte that it wrote from the storage's start, and whether it may go on."""
    file = outcome.record / "overrun.json"
    if not file.exists():
        return None
    seen = json.loads(file.read_text())
    [failure] = outcome.failures
    offsets = [seen[end] - seen["storage"] for end in ("nearest", "furthest")]
    return failure["name"], *offsets, seen["may_go_further"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("into_the_next_tensor", ("rows.fill", 64, 87, False)),
        ("before_the_start", ("mine::poke", -1, -12, False)),
        ("into_mallocs_padding", ("mine::poke", 64, 71, False)),
        ("further_than_is_watched", ("mine::poke", 16, 4111, True)),
        ("across_a_page_of_one_mapping", ("mine::poke", 4096, 4100, False)),
    ],
)
def test_a_write_outside_an_argument_is_measured(ran, name, expected):
    assert overrun(ran[name]) == expected, ran[name].notes


def test_the_job_still_gets_what_was_written(ran):
    assert ran["into_the_next_tensor"].result == [1] * 6 + [0] * 10


@pytest.mark.parametrize(
    "name",
    [
        "at_the_end_of_mapped_memory",
        "next_is_an_argument",
        "next_is_in_a_table_of_pointers",
        "next_is_written_through_a_saved_pointer",
        "next_is_written_by_another_thread",
        "on_a_busy_heap",
    ],
)
def test_a_change_that_has_another_cause_raises_no_alarm(ran, name):
    assert (ran[name].result, overrun(ran[name])) == (None, None)
