"""Operators that C++ registers as `m.def("schema", &function)`, for test_composites.py."""

import torch
from build_catch_all import build
from forks import run_all, scenario

WIDTH = 1024


@scenario
def overrun():
    torch.ops.catch_all.fill(torch.zeros(WIDTH), WIDTH + 1)


@scenario
def each_way_of_calling():
    angles = torch.zeros(2)
    torch.ops.catch_all.wave(angles)
    torch.ops.catch_all.wave.default(angles=angles)
    with torch.inference_mode():
        torch.ops.catch_all.wave(angles)
    with torch.device("cpu"):
        torch.ops.catch_all.wave(angles)


def wave(angles):
    return torch.ops.catch_all.wave(angles)


@scenario
def transformed():
    functions = [wave, torch.compile(wave, backend="aot_eager", fullgraph=True)]
    # The newest versions have no TorchScript.
    if hasattr(torch.jit, "script"):
        functions.append(torch.jit.script(wave))
    slopes = []
    for function in functions:
        angles = torch.zeros(1, requires_grad=True)
        function(angles).backward()
        slopes += angles.grad.tolist()
    return slopes


if __name__ == "__main__":
    torch.ops.load_library(build())
    run_all()
