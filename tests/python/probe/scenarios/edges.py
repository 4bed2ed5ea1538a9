"""Writes beside an argument, for test_overruns.py. Each "kernel" is a memset, which crashes nothing here."""

import array
import ctypes
import mmap
import threading

import numpy
import rows
import torch
from forks import run_all, scenario

library = torch.library.Library("mine", "DEF")


def operator(schema, kernel):
    library.define(schema)
    library.impl(schema.partition("(")[0], kernel, "CompositeExplicitAutograd")
    return getattr(torch.ops.mine, schema.partition("(")[0])


def write(address, length):
    ctypes.memset(address, 0x7E, length)


def write_from(out, start, length):
    write(out.data_ptr() + start, length)


poke = operator("poke(Tensor(a!) out, int start, int length) -> ()", write_from)


def slices(count=3):
    """Tensors of 16 floats that lie side by side in memory that is not PyTorch's."""
    memory = numpy.zeros((count + 1, 16), dtype=numpy.float32)
    return [torch.from_numpy(row) for row in memory[:count]]


@scenario
def into_the_next_tensor():
    _, out, victim = slices()
    rows.fill(out.data_ptr(), 22)
    return victim.tolist()


@scenario
def before_the_start():
    poke(slices()[1], -12, 16)


@scenario
def into_mallocs_padding():
    poke(torch.zeros(16), 68, 4)


@scenario
def further_than_is_watched():
    poke(torch.frombuffer(bytearray(9000), dtype=torch.float32, count=4), 0, 8000)


@scenario
def across_a_page_of_one_mapping():
    poke(torch.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype=torch.int8, count=mmap.PAGESIZE), mmap.PAGESIZE, 5)


@scenario
def at_the_end_of_mapped_memory():
    memory = mmap.mmap(-1, 3 * mmap.PAGESIZE)
    out = torch.frombuffer(memory, dtype=torch.int8, count=mmap.PAGESIZE, offset=mmap.PAGESIZE)
    for page in (-mmap.PAGESIZE, mmap.PAGESIZE):
        ctypes.CDLL(None).munmap(ctypes.c_void_p(out.data_ptr() + page), mmap.PAGESIZE)
    poke(out, 0, mmap.PAGESIZE)


@scenario
def next_is_an_argument():
    both = operator("both(Tensor(a!) one, Tensor(b!)[] others) -> ()", lambda one, _: write_from(one, 0, 128))
    one, other = slices(2)
    both(one, [other])


@scenario
def next_is_in_a_table_of_pointers():
    through = operator("through(Tensor(a!) out, Tensor table) -> ()", lambda out, _: write_from(out, 0, 128))
    out, other = slices(2)
    through(out, torch.tensor([other.data_ptr()]))


@scenario
def next_is_written_through_a_saved_pointer():
    read, other = slices(2)
    operator("saved(Tensor read) -> ()", lambda _: write_from(other, 0, 64))(read)


@scenario
def next_is_written_by_another_thread():
    out, other = slices(2)
    has_begun = threading.Event()
    thread = threading.Thread(target=lambda: has_begun.wait() and write_from(other, 0, 64))
    thread.start()
    operator("waits(Tensor(a!) out) -> ()", lambda _: has_begun.set() or thread.join())(out)


@scenario
def on_a_busy_heap():
    """Chunks and small objects come and go on both sides of arguments of every size."""
    others = []

    def churn(out):
        out.add_(1)
        others[:] = [bytearray(b"~" * size) for size in range(out.nbytes - 8, out.nbytes + 900, 40)]
        others.extend(torch.ones(out.numel() + size) for size in range(8))
        others.extend(numpy.ones(out.numel(), dtype=numpy.float32) for _ in range(8))

    busy = operator("busy(Tensor(a!) out) -> ()", churn)
    for count in range(2, 400):
        busy(torch.zeros(count))
        busy(torch.from_numpy(numpy.zeros(count, dtype=numpy.float32)))
        busy(torch.frombuffer(array.array("f", [0] * count), dtype=torch.float32))


if __name__ == "__main__":
    run_all()
