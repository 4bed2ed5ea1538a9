"""An operation's arguments as JSON: the layout of each tensor, and never its contents.

This runs for every operation, so it builds text directly and remembers the layouts that it has seen.
"""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

import torch

from cutriage_probe.masking import masked

Tensor = torch.Tensor
PLAIN_DISPATCH = Tensor.__torch_dispatch__
MOST_LAYOUTS = 20_000
LONGEST_STRING = 200
LONGEST_LIST = 10_000
DEEPEST_LIST = 4
# These hand their work on to plain tensors, which are the ones that a kernel sees.
UNWRAPPED_TYPES = {"DTensor", "AsyncCollectiveTensor"}
# These stand for tensors while a graph is traced.
TRACING_TYPES = {"FakeTensor", "FunctionalTensor"}


class Pointer(NamedTuple):
    """An integer argument that is an address in a tensor."""

    tensor: Any
    bytes_from_start: int


class Source(NamedTuple):
    """An argument that a script can spell like this."""

    text: str


class Unknown(NamedTuple):
    """An argument that no script can make."""

    what: str


_layouts: dict[tuple[object, ...], str] = {}


def has_memory(tensor: Any) -> bool:
    """False for the fake, wrapped, sparse and batched tensors that have no storage of their own."""
    if type(tensor).__torch_dispatch__ is not PLAIN_DISPATCH:
        return False
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return False
    return not (torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor))


def is_backed(tensor: Any) -> bool:
    """False once the storage was freed or shrunk under the tensor, when reading it would crash."""
    last = tensor.storage_offset() + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return bool((last + 1) * tensor.element_size() <= tensor.untyped_storage().nbytes())


def describe_all(values: Any, tensors: list[Any]) -> str:
    """The same as `describe` for each, with commas between. Most arguments are tensors, which are spared a call."""
    texts = []
    for value in values:
        texts.append(_tensor(value, tensors, "") if isinstance(value, Tensor) else describe(value, tensors))
    return ",".join(texts)


def describe(value: Any, tensors: list[Any], depth: int = 0) -> str:
    """Returns the JSON of one argument, and adds the tensors in it to `tensors`."""
    if isinstance(value, Tensor):
        return _tensor(value, tensors, "")
    kind = type(value)
    if kind is int or kind is bool or value is None:
        return f'{{"literal":"{value}"}}'
    if kind is Pointer:
        return _tensor(value.tensor, tensors, f',"pointer":{value.bytes_from_start}')
    if kind is Unknown:
        return _unknown(value.what)
    text = _literal(value)
    if text is not None:
        return f'{{"literal":{json.dumps(text)}}}'
    if isinstance(value, (list, tuple)) and len(value) <= LONGEST_LIST and depth < DEEPEST_LIST:
        items = ",".join([describe(item, tensors, depth + 1) for item in value])
        return f'{{"{"tuple" if isinstance(value, tuple) else "list"}":[{items}]}}'
    return _unknown(kind.__name__)


def _tensor(tensor: Any, tensors: list[Any], extra: str) -> str:
    try:
        if type(tensor).__torch_dispatch__ is not PLAIN_DISPATCH:
            return _unknown_tensor(tensor)
        storage = tensor.untyped_storage()
        key = (tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.storage_offset(), storage.nbytes())
        layout = _layouts.get(key) or _new_layout(tensor, key)
        address = storage.data_ptr()
    except (RuntimeError, TypeError):
        # Sparse, nested and batched tensors refuse one of these questions.
        return _unknown_tensor(tensor)
    tensors.append(tensor)
    return f"{layout}{address}{extra}}}}}"


def _new_layout(tensor: Any, key: tuple[object, ...]) -> str:
    if tensor.is_quantized:
        raise TypeError("a script cannot make a quantized tensor from its layout")
    if len(_layouts) >= MOST_LAYOUTS:
        _layouts.clear()
    fields = {
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "dtype": str(tensor.dtype).rpartition(".")[2],
        "device": str(tensor.device),
        "offset": tensor.storage_offset(),
        "element_bytes": tensor.element_size(),
        "storage_bytes": tensor.untyped_storage().nbytes(),
    }
    # It is the tensor's JSON as far as the address.
    layout = _layouts[key] = '{"tensor":' + json.dumps(fields, separators=(",", ":"))[:-1] + ',"address":'
    return layout


def _unknown_tensor(tensor: Any) -> str:
    if tensor.is_nested:
        return _unknown("nested tensor")
    if tensor.layout is not torch.strided:
        return _unknown(f"{str(tensor.layout).rpartition('.')[2]} tensor")
    return _unknown("quantized tensor" if tensor.is_quantized else type(tensor).__name__)


def _unknown(what: str) -> str:
    return f'{{"unknown":{json.dumps(what)}}}'


def _literal(value: Any) -> str | None:
    kind = type(value)
    if kind is Source:
        return masked(str(value.text))
    if kind is float:
        return repr(value) if math.isfinite(value) else f'float("{value}")'
    if kind is complex:
        return f'complex("{value}")'
    if kind is str:
        return repr(masked(value)) if len(value) <= LONGEST_STRING else None
    if kind in (torch.dtype, torch.layout, torch.memory_format):
        return str(value)
    if kind is torch.device:
        return f'torch.device("{value}")'
    if kind is torch.Generator:
        return "None"
    if kind.__module__ == "numpy" and getattr(value, "shape", None) == () and value.dtype.kind in "biuf":
        plain = value.item()
        return _literal(plain) or str(plain)
    return None
