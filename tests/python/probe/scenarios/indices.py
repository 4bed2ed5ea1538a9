"""Bad indices and PyTorch's own valid samples, for test_indices.py."""

import contextlib
import json
import os
import warnings

import torch
import torch.nn.functional as F
from cutriage_probe import checks
from forks import run_all, scenario


def index(shape, at, value):
    values = torch.zeros(shape, dtype=torch.int64)
    values[at] = value
    return values


def chances(at, value):
    values = torch.full((2, 3), 0.5)
    values[at] = value
    return values


def assign(tensor, subscripts):
    tensor[subscripts] = 1


def cases():
    grid = torch.zeros(4, 6)
    bad = index((2, 3), (1, 2), 6)
    line = index(3, 1, 4)
    return {
        "embedding": lambda: F.embedding(index((4, 20), (3, 17), 50300), torch.zeros(50257, 2)),
        "embedding, negative": lambda: F.embedding(index(3, 2, -1).int(), grid),
        "embedding, max_norm": lambda: F.embedding(line, grid, max_norm=1),
        "embedding_bag": lambda: F.embedding_bag(line, grid, torch.tensor([0])),
        "nll_loss": lambda: F.nll_loss(torch.zeros(4, 5), torch.tensor([-100, 0, 5, 7])),
        "nll_loss, one sample": lambda: F.nll_loss(torch.zeros(5), torch.tensor(5)),
        "cross_entropy": lambda: F.cross_entropy(torch.zeros(4, 5), index(4, 2, 5)),
        "cross_entropy, padding": lambda: F.cross_entropy(torch.zeros(4, 5), index(4, 1, -100), ignore_index=-1),
        "cross_entropy, image": lambda: F.cross_entropy(torch.zeros(1, 5, 2, 3), index((1, 2, 3), (0, 1, 2), 255)),
        "multi_margin_loss": lambda: F.multi_margin_loss(grid, index(4, 3, 6)),
        "gather": lambda: grid.gather(-1, bad),
        "gather, negative": lambda: grid.gather(0, index((2, 3), (0, 1), -1)),
        "scatter": lambda: grid.scatter(1, bad, 1.0),
        "scatter_add_": lambda: grid.scatter_add_(1, bad, grid.clone()),
        "scatter_reduce": lambda: grid.scatter_reduce(1, bad, grid, "amax"),
        "index_select": lambda: grid.index_select(0, line),
        "index_add": lambda: grid.index_add(0, line, grid[:3]),
        "index_copy": lambda: grid.index_copy(0, line, grid[:3]),
        "index_fill": lambda: grid.index_fill(0, torch.tensor([-4, -5]), 1),
        "take": lambda: grid.take(torch.tensor([-24, 24])),
        "indexing": lambda: grid[:, bad],
        "indexing, after a mask": lambda: torch.zeros(2, 2, 4)[torch.eye(2).bool(), torch.tensor([-4, -5])],
        "index_put": lambda: assign(grid, (torch.tensor([0, 1, 2]), index(3, 2, 6))),
        "bce": lambda: F.binary_cross_entropy(chances((1, 0), 1.1), chances((0, 0), 1)),
        "bce, nan": lambda: F.binary_cross_entropy(chances((0, 2), float("nan")), chances((0, 0), 1)),
        "bce, target": lambda: F.binary_cross_entropy(chances((0, 0), 1), chances((1, 1), -1)),
        "multinomial, nan": lambda: torch.multinomial(chances((1, 2), float("nan")), 1),
        "multinomial, inf": lambda: torch.multinomial(chances((0, 1), float("inf")).half(), 1),
        "multinomial, negative": lambda: torch.multinomial(chances((1, 0), -0.25), 2, replacement=True),
        "multinomial, zeros": lambda: torch.multinomial(chances(1, 0), 1),
        "bernoulli": lambda: torch.bernoulli(chances((0, 1), 1.5)),
        "bernoulli_": lambda: torch.empty(2, 3).bernoulli_(chances((0, 1), -2)),
        "poisson": lambda: torch.poisson(chances((1, 1), -1)),
        "normal": lambda: torch.normal(0.0, chances((1, 1), float("nan"))),
    }


def watch_checks():
    """Returns a list that gains the result of each check."""
    results = []
    real_check = checks.find_bad_value

    def find_bad_value(rules, arguments):
        found = real_check(rules, arguments)
        results.append({"operators": [rule.operators for rule in rules], "bad_value": found and found.description})
        return found

    checks.find_bad_value = find_bad_value
    return results


def bad_values():
    results = watch_checks()
    found = {}
    for name, case in cases().items():
        results.clear()
        with contextlib.suppress(IndexError, RuntimeError):
            case()
        found[name] = next((result["bad_value"] for result in results if result["bad_value"]), None)
    return found


@scenario
def training():
    return bad_values()


@scenario
def inference():
    with torch.inference_mode():
        return bad_values()


@scenario
def one_hot():
    with torch.inference_mode():
        F.one_hot(torch.tensor([1, 3]), 3)


@scenario
def valid_samples():
    from torch.testing._internal.common_methods_invocations import op_db

    results = watch_checks()
    warnings.simplefilter("ignore")
    words = ["embedding", "nll", "entropy", "margin", "one_hot", "gather", "scatter", "index", "take", "put", "getitem"]
    words += ["multinomial", "bernoulli", "normal"]
    for info in op_db:
        if info.name.startswith("jiterator") or not any(word in info.name for word in words):
            continue
        dtype = torch.float32 if info.supports_dtype(torch.float32, "cpu") else torch.int64
        for mode in (contextlib.nullcontext, torch.inference_mode):
            with mode():
                for sample in info.sample_inputs("cpu", dtype):
                    info(sample.input, *sample.args, **sample.kwargs)
    # OpInfo has no samples of these.
    torch.poisson(torch.tensor([0, 2.5]))
    torch.bernoulli(torch.full([2], 7.0), 0.5)
    with open(os.environ["CUTRIAGE_PROBE"]) as file:
        rules = json.load(file)["rules"]
    return {
        "checks": len(results),
        "alarms": [result for result in results if result["bad_value"]],
        "unused": [rule for rule in rules if all(rule["operators"] not in result["operators"] for result in results)],
    }


@scenario
def schemas():
    with open(os.environ["CUTRIAGE_PROBE"]) as file:
        rules = json.load(file)["rules"]
    wrong = []
    for rule in rules:
        for name in rule["operators"]:
            packet = getattr(torch.ops.aten, name.partition("::")[2])
            named = {rule["values"], rule.get("of", "self"), rule.get("ignore", rule["values"])}
            overloads = [getattr(packet, overload)._schema for overload in packet.overloads()]
            if not any(named <= {argument.name for argument in schema.arguments} for schema in overloads):
                wrong.append(name)
    return wrong


if __name__ == "__main__":
    run_all()
