"""The time and memory that a report takes on a large XML file and a large log."""

import math
import random
import subprocess
from pathlib import Path

from .measure import ROOT, best_seconds

MB = 1_000_000
ERRORS = ["illegal memory access", "device-side assert", "misaligned address", "illegal instruction"]
LIBRARY_FRAME = """\
      <frame>
        <func>at::native::dispatch_{n}&lt;c10::impl::Wrapper&lt;float&gt; &gt;</func>
        <pc>{pc:#x}</pc>
        <module>/opt/env/lib/python3.12/site-packages/torch/lib/libtorch_cuda.so</module>
      </frame>
"""
RECORD = """\
  <record>
    <kind>Precise</kind>
    <who><threadIdx><x>{thread}</x><y>0</y><z>0</z></threadIdx></who>
    <what>
      <text>Invalid __global__ write of size 4 bytes</text>
      <address>{address}</address>
    </what>
    <where><func>kernel_{kernel}</func><path>/job/k.cu</path><line>{line}</line></where>
    <hostStack>
{frames}      <frame>
        <func>step</func>
        <path>/job/train.py</path>
        <line>{caller}</line>
      </frame>
    </hostStack>
  </record>
"""
LOG_LINES = [
    "2026-02-11 10:{m:02}:07,{n:03} INFO [rank{r}]: epoch 3 step {n} loss {x:.4f} lr 3e-4 grad_norm {x:.3f} device cuda:{r}\n",
    "[rank{r}]: iteration {n}/500000 | consumed samples: {n}00 | elapsed time per iteration (ms): {x:.1f} | mean error {x:.3f}\n",
    "Epoch 3:  {m}%|█████▌    | {n}/999 [01:{m:02}<00:41, {x:.2f}it/s, loss={x:.3f}]\r",
    "node{r}:4410:4498 [{r}] NCCL INFO AllReduce: opCount {n:x} sendbuff 0x7f3a1c{n:06x} count {n} datatype 7 op 0 root 0\n",
]


def xml_parts(size, records_per_stack=32):
    """Records of about 9 KB, like PyTorch's, each with its own address. A launch's threads share a host stack."""
    frames = "".join(LIBRARY_FRAME.format(n=n, pc=n * 4099) for n in range(37))
    yield b'<?xml version="1.0" encoding="utf-8"?>\n<ComputeSanitizerOutput>\n'
    for n in range(size // (len(frames) + len(RECORD))):
        record = RECORD.format(
            thread=n % 1024,
            address=2**46 + 4 * n,
            kernel="abcde"[n % 5],
            line=n % 7 + 1,
            frames=frames,
            caller=n // records_per_stack + 1,
        )
        yield record.encode()
    yield b"</ComputeSanitizerOutput>\n"


def xml_parts_with_distinct_stacks(size):
    return xml_parts(size, records_per_stack=1)


def log_parts(size):
    """A training log with timestamps, ranks, progress bars and NCCL's chatter, and one fault at its end."""
    pick = random.Random(700)
    lines = []
    for _ in range(100_000):
        line = pick.choice(LOG_LINES)
        lines.append(line.format(m=pick.randrange(60), n=pick.randrange(999), r=pick.randrange(8), x=pick.random()))
    block = "".join(lines).encode() + b"\n"
    for _ in range(math.ceil(size / len(block))):
        yield block
    yield (ROOT / "fixtures/logs/torch-illegal-access.log").read_bytes()


def peak_mib(cutriage, parts):
    """Reads from a pipe, so that ten times the size needs no disk."""
    command = ["/usr/bin/time", "--format=%M", "--output=peak", cutriage, "report", "--check", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as child:
        child.stdin.writelines(parts)
    assert child.returncode == 99
    return int(Path("peak").read_text().split()[-1]) / 1024


def compare(bench, what, parts, size, peer, most):
    with open("input", "wb") as out:
        out.writelines(parts(size))
    ours, theirs = best_seconds([bench.cutriage, "report", "input"], [*peer, "input"])
    figure = f"{ours / theirs:.2f}x {peer[0]} ({ours:.2f} s, {theirs:.2f} s)"
    bench.show(what, figure, f"at most {most}x", ours <= most * theirs)

    small = peak_mib(bench.cutriage, parts(size))
    large = peak_mib(bench.cutriage, parts(size * 10))
    bench.show("  memory, and at ten times that", f"{small:.0f} and {large:.0f} MiB", "64 MiB", max(small, large) < 64)


def run(bench):
    xmllint = ["xmllint", "--stream", "--noout"]
    ripgrep = ["rg", "-c", *[f"-e{error}" for error in ERRORS]]
    compare(bench, "100 MB of XML", xml_parts, 100 * MB, xmllint, most=1)
    compare(bench, "100 MB of XML, no two stacks alike", xml_parts_with_distinct_stacks, 100 * MB, xmllint, most=1)
    compare(bench, "a 1 GB log", log_parts, 1000 * MB, ripgrep, most=1.5)
