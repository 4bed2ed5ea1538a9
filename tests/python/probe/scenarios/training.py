"""Trains one model in several ways, for test_training.py, which runs this with and without the probe."""

import os

import torch
import torch._dynamo
import train
from forks import run_all, scenario
from torch import nn
from torch.utils.checkpoint import checkpoint

try:
    import transformers.models.gpt2.modeling_gpt2  # noqa: F401

    HAS_TRANSFORMERS = True
except ImportError:
    HAS_TRANSFORMERS = False


class SmallModel(nn.Module):
    """Stands in for GPT-2 beside a PyTorch that is too old for transformers."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(257, 32)
        self.block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
        self.head = nn.Linear(32, 257)
        self.is_checkpointed = False

    def gradient_checkpointing_enable(self):
        self.is_checkpointed = True

    def forward(self, tokens, labels):
        hidden = self.embedding(tokens)
        hidden = checkpoint(self.block, hidden, use_reentrant=False) if self.is_checkpointed else self.block(hidden)
        return {"loss": nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), labels.flatten())}


def build():
    return train.build_model() if HAS_TRANSFORMERS else SmallModel()


def summary(values):
    return {"values": values, "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"]}


def losses(model, seed=1):
    torch.manual_seed(seed)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    values = []
    for _ in range(3):
        tokens = train.make_tokens()
        loss = model(tokens, labels=tokens)["loss"]
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        values.append(loss.item().hex())
    return summary(values)


def on_two_ranks(wrap):
    store = f"file://{os.path.abspath(f'store-{os.getpid()}')}"
    other = os.fork()
    rank = 0 if other else 1
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    result = losses(wrap(build()), seed=rank)
    torch.distributed.barrier()
    if rank == 1:
        os._exit(0)
    os.waitpid(other, 0)
    return result


@scenario
def plain():
    return losses(build())


@scenario
def compiled():
    return losses(torch.compile(build(), backend="aot_eager"))


@scenario
def checkpointed():
    model = build()
    model.gradient_checkpointing_enable()
    return losses(model)


@scenario
def ddp():
    return on_two_ranks(nn.parallel.DistributedDataParallel)


if HAS_TRANSFORMERS:

    @scenario
    def fsdp2():
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        def shard(model):
            mesh = init_device_mesh("cpu", (2,))
            for block in model.transformer.h:
                fully_shard(block, mesh=mesh)
            return fully_shard(model, mesh=mesh)

        return on_two_ranks(shard)


@scenario
def extension_between_graphs():
    import rows

    @torch.compile(backend="aot_eager")
    def step(values):
        out = torch.empty_like(values)
        rows.copy_rows(out, values.sin(), 4)
        print(out[torch.tensor([1])].sum().item())
        return out.cos()

    return summary([step(torch.ones(4, 4)).sum().item() for _ in range(2)])


@scenario
def higher_order():
    def step(values):
        return torch.cond(values.sum() > 0, torch.sin, torch.cos, [values])

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    return summary([compiled(torch.full([2], value)).tolist() for value in (1.0, -1.0)])


@scenario
def inductor():
    @torch.compile(fullgraph=True)
    def step(values, weight):
        return (values @ weight).relu() + 1

    return summary(step(torch.ones(4, 8), torch.ones(8, 8)).tolist())  # calls Inductor's kernel


if __name__ == "__main__":
    run_all()
