"""Each index rule gives the exact value and position, and raises no false alarm."""

import pytest
from conftest import NEWEST, OLDEST

EXPECTED = {
    "embedding": "index 50300 at indices[3, 17], but weight has 50257 rows",
    "embedding, negative": "index -1 at indices[2], but weight has 4 rows",
    "embedding, max_norm": "index 4 at indices[1], but weight has 4 rows",
    "embedding_bag": "index 4 at indices[1], but weight has 4 rows",
    "nll_loss": "label 5 at target[2], but there are 5 classes",
    "nll_loss, one sample": "label 5 at target, but there are 5 classes",
    "cross_entropy": "label 5 at target[2], but there are 5 classes",
    "cross_entropy, padding": "label -100 at target[1], but there are 5 classes",
    "cross_entropy, image": "label 255 at target[0, 1, 2], but there are 5 classes",
    "multi_margin_loss": "label 6 at target[3], but there are 6 classes",
    "gather": "index 6 at index[1, 2], but dimension 1 of self has size 6",
    "gather, negative": "index -1 at index[0, 1], but dimension 0 of self has size 4",
    "scatter": "index 6 at index[1, 2], but dimension 1 of self has size 6",
    "scatter_add_": "index 6 at index[1, 2], but dimension 1 of self has size 6",
    "scatter_reduce": "index 6 at index[1, 2], but dimension 1 of self has size 6",
    "index_select": "index 4 at index[1], but dimension 0 of self has size 4",
    "index_add": "index 4 at index[1], but dimension 0 of self has size 4",
    "index_copy": "index 4 at index[1], but dimension 0 of self has size 4",
    "index_fill": "index -5 at index[1], but dimension 0 of self has size 4",
    "take": "index 24 at index[1], but self has 24 elements",
    "indexing": "index 6 at indices[1][1, 2], but dimension 1 of self has size 6",
    "indexing, after a mask": "index -5 at indices[1][1], but dimension 2 of self has size 4",
    "index_put": "index 6 at indices[1][2], but dimension 1 of self has size 6",
    "bce": "input 1.1 at self[1, 0], but it must be from 0 to 1",
    "bce, nan": "input nan at self[0, 2], but it must be from 0 to 1",
    "bce, target": "target -1.0 at target[1, 1], but it must be from 0 to 1",
    "multinomial, nan": "probability nan at self[1, 2], but it must be finite and not negative",
    "multinomial, inf": "probability inf at self[0, 1], but it must be finite and not negative",
    "multinomial, negative": "probability -0.25 at self[1, 0], but it must be finite and not negative",
    "multinomial, zeros": "probability 0.0 at self[1, 0] and in all of its row, so there is nothing to draw",
    "bernoulli": "probability 1.5 at self[0, 1], but it must be from 0 to 1",
    "bernoulli_": "probability -2.0 at p[0, 1], but it must be from 0 to 1",
    "poisson": "rate -1.0 at self[1, 1], but it must be 0 or more",
    "normal": "standard deviation nan at std[1, 1], but it must be 0 or more",
}


@pytest.fixture(scope="module", params=[OLDEST, NEWEST])
def ran(run_scenarios, request):
    """The rules lean only on the operators' schemas, so the two ends of the range are enough."""
    return run_scenarios(request.param, "indices.py")


@pytest.mark.parametrize("mode", ["training", "inference"])
def test_each_rule_gives_the_exact_value_and_position(ran, mode):
    assert {name: found and found["text"] for name, found in ran[mode].result.items()} == EXPECTED


def test_a_bad_value_has_its_parts_as_data(ran):
    found = ran["training"].result["nll_loss"]
    parts = {"argument": "target", "index": [2], "value": 5, "limit": 5, "count": 2, "on_gpu": False}
    assert found == {**parts, "text": EXPECTED["nll_loss"]}


def test_the_failure_keeps_the_bad_value_beside_pytorchs_error(ran):
    [failure] = ran["one_hot"].failures
    [entry] = [slot["entry"] for slot in failure["slots"] if slot["running"]]
    assert (failure["kind"], failure["name"], failure["error"]["class"]) == ("raised", "aten::one_hot", "RuntimeError")
    assert entry["bad_value"]["text"] == "label 3 at self[1], but there are 3 classes"


def test_no_valid_sample_in_opinfo_raises_an_alarm(ran):
    result = ran["valid_samples"].result
    assert result["checks"] > 800
    assert (result["alarms"], result["unused"]) == ([], [])


def test_each_rule_names_arguments_that_its_operators_have(ran):
    assert ran["schemas"].result == []
