"""What `cutriage watch` adds to a training job that prints a line at each step."""

import subprocess
import time
from pathlib import Path

ROUNDS = 5
# A fixed amount of work would vary by more than the target on a shared machine. So each step has the host's real work,
# which the hook adds to, and then waits as it would for a GPU.
TRAINING = """
import time, torch

torch.set_num_threads(1)
model = torch.nn.Linear(16, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
rows = torch.utils.data.TensorDataset(torch.zeros(3000 * 32, 16))
for step, (batch,) in enumerate(torch.utils.data.DataLoader(rows, batch_size=32)):
    loss = model(batch).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step} loss {loss.item():.4f}", flush=True)
    time.sleep(0.01)
"""


def seconds(command):
    with open("job.log", "w") as log:
        start = time.perf_counter()
        subprocess.run(command, stdout=log, stderr=log, check=True)
        return time.perf_counter() - start


def run(bench):
    Path("train.py").write_text(TRAINING)
    job = [bench.tools / "torch/bin/python", "train.py"]
    rounds = [(seconds([bench.cutriage, "watch", *job]), seconds(job)) for _ in range(ROUNDS)]
    assert list(Path("cutriage-runs").glob("*/ranks/tree/steps-*")), "the hook counted no step"
    watched, bare = map(min, zip(*rounds))
    figure = f"{watched / bare:.4f}x the bare job ({watched:.2f} s, {bare:.2f} s)"
    bench.show("cutriage watch, from start to exit", figure, "at most 1% longer", watched <= 1.01 * bare)
