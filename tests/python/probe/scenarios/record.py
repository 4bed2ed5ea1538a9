"""Small programs for test_record.py."""

import copy
import os
import pickle
import signal
import threading
import weakref
from pathlib import Path

import router
import rows
import torch
from forks import run_all, scenario
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH = 1024


class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, hidden):
        return nn.Tanh()(self.inner(hidden))  # the block's line


class Model(nn.Module):
    def __init__(self, inner, reentrant=None):
        super().__init__()
        self.layers = nn.ModuleList([Block(nn.Identity()), Block(inner)])
        self.reentrant = reentrant

    def forward(self, hidden):
        for layer in self.layers:
            if self.reentrant is None:
                hidden = layer(hidden)
            else:
                hidden = checkpoint(layer, hidden, use_reentrant=self.reentrant)
        return hidden

    def generate(self, hidden):
        return self.layers[1](hidden)


def train(inner, reentrant=None):
    Model(inner, reentrant)(torch.ones(8, WIDTH, requires_grad=True)).sum().backward()


@scenario
def operator_forward():
    train(router.Router("operator", "forward"))


@scenario
def direct_backward():
    train(router.Router("direct", "backward"))


@scenario
def builtin_backward():
    train(nn.Linear(WIDTH, 2))


@scenario
def reentrant_backward():
    train(router.Router("direct", "backward"), reentrant=True)


@scenario
def checkpointed_backward():
    train(router.Router("direct", "backward"), reentrant=False)


@scenario
def backward_in_another_thread():
    loss = Model(router.Router("direct", "backward"))(torch.ones(8, WIDTH, requires_grad=True)).sum()
    in_thread(loss.backward)


class WithSetupContext(torch.autograd.Function):
    @staticmethod
    def forward(values):
        return values.neg()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient.neg()


class Decorated(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, values):
        return values.neg()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.neg()


@scenario
def function_styles():
    values = WithSetupContext.apply(torch.ones(2, requires_grad=True))
    Decorated.apply(values).sum().backward()


@scenario
def generated():
    Model(nn.Linear(WIDTH, 2)).generate(torch.ones(8, WIDTH))


@scenario
def killed():
    torch.ones(3).neg()
    rows.die(signal.SIGKILL)


@scenario
def freed_storage():
    weight = torch.ones(WIDTH, 8)
    weight.untyped_storage().resize_(0)
    rows.copy_rows(weight, weight, 8)


@scenario
def views():
    whole = torch.zeros(6, 10, dtype=torch.float16)
    torch.add(whole[1:3, ::2], whole[4, 5:], alpha=2.5)


@scenario
def bare_pointer():
    scratch = torch.zeros(WIDTH)
    rows.fill(scratch.data_ptr() + 8, WIDTH)


@scenario
def stray_pointer():
    rows.fill(1 << 45, 1)


@scenario
def long_list():
    torch._foreach_add_([torch.zeros(2) for _ in range(300)], 1)


@scenario
def long_job():
    def size():
        return sum(file.stat().st_size for file in Path("probe").glob(f"{os.getpid()}-*/*"))

    def work(steps):
        for step in range(steps):
            for _ in range(20):
                torch.ones(step % 7 + 1).neg()
            try:
                torch.ones(2)[torch.tensor([5])]
            except IndexError:
                pass
        return size()

    return [work(20), work(100)]


@scenario
def many_workers():
    loader = torch.utils.data.DataLoader(torch.ones(4, 2), num_workers=2)
    for _ in range(6):
        list(loader)
    # In some versions, importing Dynamo runs an operation in the parent.
    return sum(not folder.name.startswith(f"{os.getppid()}-") for folder in Path("probe").iterdir())


@scenario
def worker_killed():
    worker = torch.multiprocessing.get_context("fork").Process(target=rows.die, args=[signal.SIGSEGV])
    worker.start()
    worker.join()
    return worker.pid


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


@scenario
def thread():
    in_thread(lambda: torch.ones(3).cos())


@torch.library.custom_op("script::overrun", mutates_args=())
def overrun(values: torch.Tensor) -> torch.Tensor:
    rows.fill(values.data_ptr(), 2 * WIDTH)
    return values.clone()


@scenario
def operator_of_the_script():
    overrun(torch.zeros(WIDTH))


@scenario
def ordinary_use():
    class Holder:
        fill = rows.fill

    Holder().fill(0, 0)
    layer = copy.deepcopy(nn.Linear(2, 2))
    sparse = torch.eye(2).to_sparse() @ torch.ones(2, 1)
    picked = torch.vmap(lambda row, index: row[index])(torch.eye(2), torch.tensor([[0], [1]]))
    with torch.device("meta"):
        nn.Embedding(3, 2)(torch.tensor([1]))
    temporary = torch.ones(4)
    alive = weakref.ref(temporary)
    rows.picky(temporary)
    del temporary
    return {
        "same function": pickle.loads(pickle.dumps(rows.fill)) is rows.fill,
        "values": [list(layer.weight.shape), sparse.tolist(), picked.tolist()],
        "freed": alive() is None,
    }


if __name__ == "__main__":
    # Several forks would each take seconds to import it.
    import torch._dynamo

    run_all()
