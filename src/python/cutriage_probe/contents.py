"""The little that a reproducer may need of a tensor's contents: its range, or on request all of it."""

from __future__ import annotations

import os
from typing import Any

import torch

from cutriage_probe.device import on_cpu
from cutriage_probe.values import has_memory, is_backed

INTEGER_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


def integer_ranges(tensors: list[Any]) -> list[dict[str, int]]:
    """The lowest and highest value of each integer tensor, which is named by its place in `tensors`."""
    ranges = []
    for place, tensor in enumerate(tensors):
        if tensor.dtype in INTEGER_TYPES and has_memory(tensor) and tensor.numel() > 0 and is_backed(tensor):
            lowest, highest = on_cpu(torch.stack(torch.aminmax(tensor))).tolist()
            ranges.append({"tensor": place, "lowest": int(lowest), "highest": int(highest)})
    return ranges


def save(tensors: list[Any], path: str) -> None:
    """Saves the bytes of each tensor's whole storage. Tensors that share a storage share the copy."""
    copies: dict[int, Any] = {}
    saved = []
    for tensor in tensors:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in copies:
            as_bytes = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            copies[storage.data_ptr()] = on_cpu(as_bytes)
        saved.append(copies[storage.data_ptr()])
    torch.save(saved, path + ".part")
    os.replace(path + ".part", path)
