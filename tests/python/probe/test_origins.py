"""A bad value is traced to its sample, to the operation that made it, or to the birth of its NaN."""

import random
import re

import pytest
from conftest import DEVICE, NEWEST, OLDEST, WITH_FRAMEWORKS


@pytest.fixture(scope="module", params=[OLDEST, NEWEST, DEVICE])
def ran(run_scenarios, request):
    return run_scenarios(request.param, "bad_values.py", JOB_DEVICE="cuda" if request.param == DEVICE else "cpu")


@pytest.fixture(scope="module")
def frameworks(run_scenarios):
    return run_scenarios(WITH_FRAMEWORKS, "frameworks.py")


def maker(outcome, role="made_by"):
    entry = outcome.origin[role]
    place = entry["backward"]["forward"] if "backward" in entry else entry["place"]
    return outcome.operator(entry["operator"])["name"], place["line"]


@pytest.mark.parametrize(
    "name",
    [
        "shuffled_with_workers",
        "prefetched_and_accumulated",
        "shifted_label",
        "rearranged",
        "inference",
        "sorted_by_the_collator",
        "joined_by_the_collator",
        "sorted_tuples",
        "some_dropped_by_the_collator",
        "objects_as_samples",
        "sorted_in_the_loop",
        "resized_mask",
    ],
)
def test_the_bad_sample_and_its_field_are_named_and_no_other(ran, name):
    origin = ran[name].origin
    assert (origin["samples"], origin["field"], origin.get("made_by")) == ([27], "ids", None)
    assert (origin["batch"]["bad_samples"], origin["batch"]["dataset_size"]) == (1, 40)
    assert origin["batch"]["is_in_dataset"] is not False


def test_an_operation_that_only_picked_the_value_is_not_its_maker(ran):
    assert "made_by" not in ran["picked"].origin


def test_the_step_counts_the_optimizers_and_not_the_batches(ran):
    assert ran["prefetched_and_accumulated"].origin["step"] == 27 // 4 // 2


def test_the_sample_is_saved_as_text(ran):
    outcome = ran["shuffled_with_workers"]
    text = (outcome.record / outcome.origin["sample_file"]).read_text()
    assert re.search(r"^ids: \[\d+, \d+, 77, \d+, \d+, \d+\]\nlabel: 0$", text, re.MULTILINE), text


def test_a_position_is_not_taken_for_a_token_of_the_same_value(ran):
    outcome = ran["position_that_is_also_a_token"]
    assert maker(outcome) == ("aten::arange", ran.line("makes the position"))
    assert "samples" not in outcome.origin


def test_a_routers_index_has_its_operation_module_and_line(ran):
    assert maker(ran["router"]) == ("aten::_to_copy", ran.line("makes the expert's number"))
    assert ran["router"].origin["made_by"]["place"]["module"] == "router"


def test_a_value_that_was_computed_from_a_sample_has_both(ran):
    outcome = ran["label_less_one"]
    assert maker(outcome) == ("aten::sub", ran.line("subtracts one"))
    assert (outcome.origin["samples"], outcome.origin["field"]) == ([13], "batch[1]")


def test_padding_is_put_down_to_the_collator(ran):
    batch = ran["padded_by_the_collator"].origin["batch"]
    assert (batch["bad_samples"], batch["is_in_dataset"]) == (3, False)
    assert batch["collator"]["line"] == ran.line("def pad_with_minus_one")


def test_an_index_that_is_not_a_row_of_the_source_says_so(ran):
    subset, streamed = ran["subset"].origin, ran["streamed"].origin
    assert (subset["samples"], subset["batch"]["dataset_changes"], subset["batch"]["source_row"]) == (
        [7],
        ["subset"],
        27,
    )
    assert (streamed["samples"], streamed["batch"]["dataset_changes"], streamed["step"]) == ([], ["streamed"], 6)


def test_a_value_that_was_written_out_of_sight_accuses_nothing(ran):
    assert not {"samples", "made_by"} & set(ran["changed_out_of_sight"].origin)
    assert ran["nan_out_of_sight"].origin["cause"] == "unseen"


def test_a_caught_bad_value_outlasts_later_errors_and_its_search_leaves_the_job_alone(ran):
    expected = random.Random(0)
    assert ran["caught"].result == [expected.random() for _ in range(41)][-1]
    assert ran["caught"].origin["samples"] == [27]


def test_a_finite_probability_that_is_out_of_range_has_its_maker_or_its_sample(ran):
    assert maker(ran["logits_with_no_sigmoid"]) == ("aten::addmm", ran.line("gives logits"))
    assert (ran["soft_label"].origin["samples"], ran["soft_label"].origin.get("made_by")) == ([27], None)


def test_the_histories_of_results_that_the_job_keeps_are_bounded(ran):
    assert 1 << 19 < ran["kept_results"].result[1] <= 1 << 20


def test_a_nan_is_traced_through_the_optimizer_to_its_birth_in_backward(ran):
    outcome = ran["born_in_backward"]
    origin = outcome.origin
    assert maker(outcome) == ("aten::div", ran.line("has no gradient at zero"))
    assert (origin["made_by"]["backward"]["node"], origin["cause"]) == ("SqrtBackward0", "division-by-zero")
    assert (origin["step"], origin["failed_at_step"]) == (2, 3)


@pytest.mark.parametrize(
    ("name", "operator", "line", "cause"),
    [
        ("half_overflow", "aten::mul", "# overflows", "half-overflow"),
        ("masked_row", "aten::_softmax", "has an empty row", "masked-row"),
        ("nan_from_numpy", "aten::lift_fresh", "comes from NumPy", "data"),
        ("after_harmless_infinities", "aten::sqrt", "is the real bug", None),
    ],
)
def test_the_birth_that_reached_the_failure_is_named_with_its_cause(ran, name, operator, line, cause):
    assert (*maker(ran[name]), ran[name].origin["cause"]) == (operator, ran.line(line), cause)


def test_steps_that_gradscaler_skipped_are_not_counted(ran):
    assert 0 < ran["after_harmless_infinities"].origin["step"] < 7


@pytest.mark.parametrize(("name", "step"), [("nan_in_a_sample", 6), ("nan_in_running_statistics", 0)])
def test_nan_in_the_data_has_its_sample(ran, name, step):
    origin = ran[name].origin
    assert (origin["cause"], origin["samples"], origin["field"], origin["step"]) == ("data", [27], "batch[0]", step)


@pytest.mark.parametrize(("name", "change"), [("trl_shuffled", "shuffled"), ("trl_packed", "packed")])
def test_under_trl_the_index_is_of_the_changed_dataset(frameworks, name, change):
    outcome = frameworks[name]
    assert f"holders {outcome.origin['samples']}" in outcome.output
    assert outcome.origin["field"] == "input_ids"
    assert change in outcome.origin["batch"]["dataset_changes"]


def test_under_lightning_the_step_is_its_global_step(frameworks):
    outcome = frameworks["under_lightning"]
    assert outcome.origin["samples"] == [73]
    assert outcome.origin["step"] == int(re.findall(r"steps (\d+)", outcome.output)[-1]) > 0


def test_an_overflow_before_generate_fails_has_its_layer(frameworks):
    outcome = frameworks["overflow_before_generate"]
    assert outcome.failures[-1]["name"] == "aten::multinomial"
    assert (maker(outcome)[0], outcome.origin["cause"]) == ("aten::mul", "half-overflow")
    assert outcome.origin["made_by"]["place"]["module"] == "model.layers.1.mlp"


def test_three_architectures_train_and_generate_as_they_do_with_no_probe(frameworks):
    outcome = frameworks["healthy"]
    assert outcome.result["probed"] == outcome.result["bare"]
    assert outcome.failures == []
