"""Steps and batches as the hook counts them, with no probe, for test_steps.py."""

import array
import os
import sys
import time
import warnings
from pathlib import Path

import torch
import torch._dynamo
from forks import run_all, scenario
from torch.utils.data import DataLoader, Dataset, IterableDataset

SLOT_WORDS = 256


def read():
    """The count of steps, and the step and the samples of each batch."""
    words = array.array("q", Path(f"steps-{os.getpid()}").read_bytes()).tolist()
    slots = sorted(words[at : at + SLOT_WORDS] for at in range(1, len(words), SLOT_WORDS) if words[at])
    return {"steps": words[0], "batches": [[slot[1], slot[3 : 3 + slot[2]]] for slot in slots]}


def optimizer_of(kind=torch.optim.SGD):
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.ones(2)
    return kind([weight], lr=0.1)


class Indices(Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        if index == 0:
            time.sleep(0.2)
        return index


def drawn(loader, epochs=(None,)):
    optimizer = optimizer_of()
    given = []
    for most in epochs:
        for number, batch in enumerate(loader):
            given.append([len(given), torch.as_tensor(batch).reshape(-1).tolist()])
            optimizer.step()
            if number == most:
                break
    return {"given": given, **read()}


@scenario
def in_process():
    return drawn(DataLoader(Indices(), batch_size=5, shuffle=True))


@scenario
def unbatched():
    return drawn(DataLoader(Indices(), batch_size=None))


@scenario
def workers():
    return drawn(DataLoader(Indices(), batch_size=2, shuffle=True, num_workers=2, persistent_workers=True), (1, None))


@scenario
def out_of_order():
    options = {"in_order": False} if torch.__version__ >= "2.6" else {}
    return drawn(DataLoader(Indices(), batch_size=2, num_workers=2, **options))


@scenario
def other_keys():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter([7, 8])

    given = [batch.tolist() for batch in DataLoader(Stream(), batch_size=2)]
    given += [batch.tolist() for batch in DataLoader({"a": 1}, sampler=["a"])]
    given += [batch.tolist() for batch in DataLoader([5, 6], batch_sampler=[iter([1, 0])])]
    return {"given": given, **read()}


class Wrapping(torch.optim.Optimizer):
    def __init__(self, weights, lr):
        super().__init__(weights, {})
        self.inner = torch.optim.SGD(weights, lr=lr)

    def step(self):
        self.inner.step()


@scenario
def wrapped():
    optimizer = optimizer_of(Wrapping)
    for _ in range(3):
        optimizer.step()
    return read()["steps"]


class Plain(torch.optim.Optimizer):
    def __init__(self, weights, lr):
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.sub_(weight.grad)


def graphs_of(function):
    with warnings.catch_warnings(record=True) as caught:
        for _ in range(12):
            function()
    return [torch._dynamo.utils.counters["stats"]["unique_graphs"], [str(each.message) for each in caught]]


@scenario
def compiled_step():
    optimizer = optimizer_of(torch.optim.Adam)
    graphs = graphs_of(torch.compile(lambda: optimizer.step(), backend="eager"))
    return {"graphs": graphs, "steps": "cutriage_hook" in sys.modules and read()["steps"]}


@scenario
def compiled_whole():
    optimizer = optimizer_of(Plain)
    return {"graphs": graphs_of(torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=True))}


@scenario
def compiled_loop():
    loader = DataLoader(torch.ones(24, 2), batch_size=2)

    def epoch():
        return [batch.sin() for batch in loader]

    return {"graphs": graphs_of(torch.compile(epoch, backend="eager"))}


if __name__ == "__main__":
    Path("python-notes.tsv").touch()
    run_all()
