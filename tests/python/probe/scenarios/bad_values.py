"""Bad values of known origin in plain PyTorch, for test_origins.py. JOB_DEVICE says where the models run."""

import contextlib
import dataclasses
import gc
import os
import random

import numpy
import torch
import torch._dynamo  # An optimizer imports this, and each fork would take seconds over it.
import torch.nn.functional as F
from cutriage_probe import lineage
from forks import run_all, scenario
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

DEVICE = os.environ.get("JOB_DEVICE", "cpu")
VOCABULARY = 50
INFINITY = float("inf")


def rows(count=40, length=6):
    torch.manual_seed(0)
    return [{"ids": torch.randint(VOCABULARY, [length]), "label": torch.tensor(0)} for _ in range(count)]


def train(loader, forward, accumulation=1):
    embedding = nn.Embedding(VOCABULARY, 4).to(DEVICE)
    optimizer = torch.optim.SGD(embedding.parameters(), lr=0.1)
    for number, batch in enumerate(loader, 1):
        forward(embedding, batch).sum().backward()
        if number % accumulation == 0:
            optimizer.step()
            optimizer.zero_grad()


def embed(embedding, batch):
    return embedding(batch["ids"].to(DEVICE))


def look_up(indices):
    F.embedding(indices, torch.zeros(VOCABULARY, 2, device=DEVICE)).cpu()


def with_a_bad_row(row=27):
    data = rows()
    data[row]["ids"][2] = 77
    return data


@scenario
def shuffled_with_workers():
    train(DataLoader(with_a_bad_row(), batch_size=4, shuffle=True, num_workers=2), embed)


@scenario
def prefetched_and_accumulated():
    train(list(DataLoader(with_a_bad_row(), batch_size=4)), embed, accumulation=2)


@scenario
def shifted_label():
    """The first label of each row is dropped, so sample 25 has the same value and is innocent."""
    data = rows()
    data[25]["ids"][0] = 77
    data[27]["ids"][3] = 77

    def forward(embedding, batch):
        labels = F.pad(batch["ids"].to(DEVICE), (0, 1), value=-100)[:, 1:].contiguous()
        logits = embedding.weight.sum() + torch.zeros(labels.numel(), VOCABULARY, device=DEVICE)
        return F.cross_entropy(logits, labels.view(-1).clone())

    train(DataLoader(data, batch_size=4), forward)


@scenario
def rearranged():
    def forward(embedding, batch):
        ids = torch.cat([torch.zeros_like(batch["ids"]), batch["ids"]]).to(DEVICE).t().flip(1)
        ids = torch.where(ids > 3, ids, 0).int()
        return embedding(ids[ids > 10].reshape(-1) + 0)

    train(DataLoader(with_a_bad_row(), batch_size=4), forward)


@scenario
def inference():
    with torch.inference_mode():
        for batch in DataLoader(with_a_bad_row(), batch_size=4):
            look_up(batch["ids"].to(DEVICE).t().reshape(-1))


@scenario
def position_that_is_also_a_token():
    data = rows(length=VOCABULARY + 1)
    data[0]["ids"][VOCABULARY] = VOCABULARY

    def forward(embedding, batch):
        positions = torch.arange(VOCABULARY + 1, device=DEVICE)  # makes the position
        return embedding(positions.expand_as(batch["ids"]) + 0)

    train(DataLoader(data, batch_size=4), forward)


@scenario
def label_less_one():
    labels = torch.ones(40, dtype=torch.int64)
    labels[13] = 0
    loader = DataLoader(TensorDataset(torch.zeros(40), labels), batch_size=4)
    train(loader, lambda embedding, batch: embedding(batch[1].to(DEVICE) - 1))  # subtracts one


class Router(nn.Module):
    def forward(self, scores):
        return (scores * VOCABULARY).long()  # makes the expert's number


@scenario
def router():
    model = nn.ModuleDict({"router": Router(), "experts": nn.Embedding(VOCABULARY, 2)}).to(DEVICE)
    model.forward = lambda scores: model.experts(model.router(scores).flatten())
    model(torch.tensor([[0.5, 0.2], [1.0, 0.1]], device=DEVICE)).cpu()


def pad_with_minus_one(samples):
    return {"ids": pad_sequence([sample["ids"] for sample in samples], batch_first=True, padding_value=-1)}


@scenario
def padded_by_the_collator():
    data = [{"ids": torch.ones(1 + index % 4, dtype=torch.int64)} for index in range(8)]
    train(DataLoader(data, batch_size=4, collate_fn=pad_with_minus_one), embed)


@scenario
def sorted_by_the_collator():
    def collate(samples):
        return {"ids": torch.stack([sample["ids"] for sample in reversed(samples)])}

    train(DataLoader(with_a_bad_row(), batch_size=4, collate_fn=collate), embed)


@scenario
def joined_by_the_collator():
    def collate(samples):
        return {"ids": torch.cat([sample["ids"] for sample in samples])[None]}

    train(DataLoader(with_a_bad_row(), batch_size=4, collate_fn=collate, num_workers=1), embed)


@dataclasses.dataclass
class Labelled:
    tokens: torch.Tensor
    label: int


def classify(collate, make=lambda *parts: parts):
    """Only sample 27 has 77 as its label, but every sample has it as a token."""
    data = [make(torch.full([1 + index % 4], 77), 77 if index == 27 else 0) for index in range(40)]
    for batch in DataLoader(data, batch_size=4, collate_fn=collate):
        look_up(batch["ids"].to(DEVICE))


@scenario
def sorted_tuples():
    classify(lambda samples: {"ids": torch.tensor([label for _, label in reversed(samples)])})


@scenario
def some_dropped_by_the_collator():
    classify(lambda samples: {"ids": torch.tensor([label for tokens, label in samples if len(tokens) > 1])})


@scenario
def objects_as_samples():
    classify(lambda samples: {"ids": torch.tensor([sample.label for sample in samples])}, Labelled)


@scenario
def sorted_in_the_loop():
    for batch in DataLoader(with_a_bad_row(), batch_size=4):
        look_up(batch["ids"].to(DEVICE).sort(0, descending=True).values.topk(2).values)


@scenario
def resized_mask():
    for batch in DataLoader(with_a_bad_row(), batch_size=4):
        look_up(F.interpolate(batch["ids"].to(DEVICE).view(4, 1, 2, 3).float(), scale_factor=2).long())


@scenario
def picked():
    look_up(torch.arange(VOCABULARY + 1, device=DEVICE).max())


@scenario
def subset():
    train(DataLoader(Subset(with_a_bad_row(), range(20, 40)), batch_size=4), embed)


@scenario
def streamed():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(with_a_bad_row())

    train(DataLoader(Stream(), batch_size=4), embed)


@scenario
def changed_out_of_sight():
    batch = next(iter(DataLoader(rows(), batch_size=4)))
    batch["ids"].numpy()[1, 1] = 77
    look_up(batch["ids"].to(DEVICE))


@scenario
def caught():
    """Asking the dataset again must leave the job's random numbers alone."""

    class Noisy(list):
        def __getitem__(self, index):
            random.random()
            return super().__getitem__(index)

    random.seed(0)
    for batch in DataLoader(Noisy(with_a_bad_row()), batch_size=4, collate_fn=pad_with_minus_one):
        with contextlib.suppress(IndexError):
            F.embedding(batch["ids"], torch.zeros(VOCABULARY, 2))
    for _ in range(5):
        with contextlib.suppress(RuntimeError):
            torch.ones(2) @ torch.ones(3)
    return random.random()


def bce(chances):
    return F.binary_cross_entropy(chances, torch.zeros_like(chances))


@scenario
def logits_with_no_sigmoid():
    model = nn.Sequential(nn.Linear(2, 1)).to(DEVICE)
    nn.init.ones_(model[0].weight)
    logits = model(torch.full([4, 2], 3.0, device=DEVICE))  # gives logits
    bce(logits.double().squeeze(1)).cpu()


@scenario
def soft_label():
    labels = torch.full([40], 0.5)
    labels[27] = 255
    for (batch,) in DataLoader(TensorDataset(labels), batch_size=4):
        F.binary_cross_entropy(torch.ones(4, dtype=torch.float64, device=DEVICE), batch.to(DEVICE).double()).cpu()


@scenario
def kept_results():
    """Each small result has a large history."""
    lineage.MOST_BYTES = 1 << 20
    kept = [torch.arange(10_000).flip(0)[:2].clone() for _ in range(50)]
    writes = [each for each in gc.get_objects() if type(each) is lineage.Write and each.values is not None]
    return [len(kept), sum(write.values.nbytes for write in writes)]


class Distance(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(3))

    def forward(self, points):
        return (points * self.scale).square().sum(1).sqrt()  # has no gradient at zero


def fit_distances(**options):
    model = nn.Sequential(Distance(), nn.Sigmoid()).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), **options)
    for step in range(5):
        bce(model(torch.full([2, 3], float(step != 2), device=DEVICE))).backward()
        optimizer.step()
        optimizer.zero_grad()


@scenario
def born_in_backward():
    fit_distances(foreach=True)


def draw(logits):
    torch.multinomial(logits.float().softmax(-1), 1).cpu()


@scenario
def half_overflow():
    hidden = torch.full([2, 4], 300.0, dtype=torch.float16, device=DEVICE)
    mask = torch.zeros_like(hidden).masked_fill(torch.eye(2, 4, device=DEVICE).bool(), -INFINITY)
    draw(mask + hidden * hidden * torch.tensor([0, 0, 1, 1], device=DEVICE).add(1))  # overflows


@scenario
def masked_row():
    is_hidden = torch.tensor([[False, True], [True, True]], device=DEVICE)
    weights = torch.ones(2, 2, device=DEVICE).masked_fill(is_hidden, -INFINITY).softmax(-1)  # has an empty row
    draw(weights @ torch.ones(2, 2, device=DEVICE))


@scenario
def nan_in_a_sample():
    features = torch.ones(40, 3)
    features[27, 1] = float("nan")
    model = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for (batch,) in list(DataLoader(TensorDataset(features), batch_size=4)):
        bce(model(batch.to(DEVICE))).backward()
        optimizer.step()


@scenario
def nan_in_running_statistics():
    features = torch.ones(40, 3)
    features[27, 1] = float("nan")
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Sigmoid()).to(DEVICE)
    for (batch,) in DataLoader(TensorDataset(features), batch_size=4):
        model(batch.to(DEVICE))
    bce(model.eval()(torch.ones(4, 3, device=DEVICE))).cpu()


@scenario
def nan_from_numpy():
    logits = torch.from_numpy(numpy.array([1, numpy.nan]))  # comes from NumPy
    draw(logits.to(DEVICE) * 2)


@scenario
def nan_out_of_sight():
    logits = torch.ones(2)
    logits.numpy()[0] = numpy.nan
    draw(logits.mul_(2).to(DEVICE))


@scenario
def after_harmless_infinities():
    """Masks, `where` and GradScaler all meet values that are not finite, before the real bug does."""
    weight = nn.Parameter(torch.ones(4, device=DEVICE))
    optimizer = torch.optim.SGD([weight], lr=0.001)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**18)
    for step in range(8):
        ramp = torch.arange(4.0, device=DEVICE)
        scores = (weight.half() * 2).float().masked_fill(ramp == 0, -INFINITY) + torch.where(ramp > 0, ramp.log(), 0)
        chances = scores.softmax(0)
        if step == 7:
            chances = chances * (chances - 1).sqrt()  # is the real bug
        scaler.scale(bce(chances) * 8).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad(set_to_none=False)


if __name__ == "__main__":
    run_all()
