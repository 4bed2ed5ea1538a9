"""PyTorch's settings that have no variable, or whose variable the job's code can overrule.

Each is wrapped where all of its public spellings end up, which is mostly a function of torch._C. A pin that is off only
notes what the job does. One that is on also puts its own value in place of the job's.
"""

from __future__ import annotations

import functools
import re
from typing import Any, Callable

from cutriage_hook.imports import after_import
from cutriage_hook.notes import attempt
from cutriage_switches.survey import touches, uses

# Each pin's backend, as the names of its getter and its setter spell it.
ATTENTION_BACKENDS = {"sdpa-flash": "flash", "sdpa-efficient": "mem_efficient", "sdpa-cudnn": "cudnn"}
# The fields of a compiler's config that each pin holds.
COMPILER_FIELDS = {
    "compile": ("torch._dynamo.config", {"disable": True}),
    "inductor-graphs": ("torch._inductor.config", {"triton.cudagraphs": False}),
    "max-autotune": (
        "torch._inductor.config",
        {"max_autotune": False, "max_autotune_gemm": False, "max_autotune_pointwise": False},
    ),
}


class Pin:
    def __init__(self, torch: Any, name: str, is_on: bool) -> None:
        self.torch = torch
        self.name = name
        self.is_on = is_on

    def attempt(self, action: Callable[[], object]) -> None:
        """cutriage does not count a run towards a switch whose pin failed."""
        attempt(f"pin {self.name}", action)

    def choose(self, wanted: Any, pinned: Any) -> Any:
        """The value to set, when the job asks for `wanted`."""
        touches("reads" if wanted == pinned else "sets", self.name)
        return pinned if self.is_on else wanted

    def replace(self, function: str, wrapper: Callable[..., Any]) -> None:
        """From now on, a call of that function of torch._C goes to `wrapper(original, ...)`."""
        original = getattr(self.torch._C, function)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(self.torch._C, function, wrapped)
        # The properties of torch.backends.cudnn took hold of the functions as it was imported.
        for prop in vars(type(self.torch.backends.cudnn)).values():
            for role in ("getter", "setter"):
                if getattr(prop, role, None) is original:
                    setattr(prop, role, wrapped)

    def watch_reads(self, getter: str) -> None:
        def get(original: Any, *args: Any, **kwargs: Any) -> Any:
            touches("reads", self.name)
            return original(*args, **kwargs)

        self.replace(getter, get)

    def hold(self, getter: str, setter: str, pinned: object) -> None:
        if self.is_on:
            getattr(self.torch._C, setter)(pinned)
        self.watch_reads(getter)
        self.replace(setter, lambda original, wanted: original(self.choose(wanted, pinned)))


def _cudnn_benchmark(pin: Pin) -> None:
    pin.hold("_get_cudnn_benchmark", "_set_cudnn_benchmark", False)


def _cudnn(pin: Pin) -> None:
    pin.hold("_get_cudnn_enabled", "_set_cudnn_enabled", False)


def _tf32(pin: Pin) -> None:
    pin.hold("_get_cublas_allow_tf32", "_set_cublas_allow_tf32", False)
    pin.hold("_get_cudnn_allow_tf32", "_set_cudnn_allow_tf32", False)
    pin.hold("_get_float32_matmul_precision", "_set_float32_matmul_precision", "highest")

    def set_precision(original: Any, backend: str, operation: str, wanted: str, **options: Any) -> Any:
        return original(backend, operation, pin.choose(wanted, "ieee" if wanted == "tf32" else wanted), **options)

    # The `fp32_precision` properties came with PyTorch 2.9.
    if hasattr(pin.torch._C, "_set_fp32_precision_setter"):
        pin.watch_reads("_get_fp32_precision_getter")
        pin.replace("_set_fp32_precision_setter", set_precision)


def _cublaslt(pin: Pin) -> None:
    backends = pin.torch._C._BlasBackend

    def prefer(original: Any, wanted: object) -> Any:
        return original(pin.choose(wanted, backends.Cublas if wanted == backends.Cublaslt else wanted))

    pin.watch_reads("_get_blas_preferred_backend")
    pin.replace("_set_blas_preferred_backend", prefer)


def _expandable_segments(pin: Pin) -> None:
    def configure(original: Any, wanted: str) -> Any:
        return original(pin.choose(wanted, re.sub(r"(expandable_segments\s*:\s*)True", r"\1False", wanted)))

    # The first is the newer name. A build for the CPU may have neither.
    for setter in ("_accelerator_setAllocatorSettings", "_cuda_cudaCachingAllocator_set_allocator_settings"):
        if hasattr(pin.torch._C, setter):
            pin.replace(setter, configure)


def _graphed_callables(pin: Pin) -> None:
    cuda = pin.torch.cuda
    original = cuda.make_graphed_callables

    @functools.wraps(original)
    def make(callables: Any, *args: Any, **kwargs: Any) -> Any:
        uses(f"sets {pin.name}")
        return callables if pin.is_on else original(callables, *args, **kwargs)

    cuda.make_graphed_callables = cuda.graphs.make_graphed_callables = make


class AttentionBackends:
    """Where the job allows only backends that are pinned off, as `sdpa_kernel` can, the math backend stands in."""

    def __init__(self, torch: Any) -> None:
        self._native = torch._C
        self._set_math = torch._C._set_sdp_use_math
        self._wants_math = torch._C._get_math_sdp_enabled()
        self._is_enabled: dict[str, bool] = {}
        self._is_denied: dict[str, bool] = {}

    def attach(self, pin: Pin) -> None:
        backend = ATTENTION_BACKENDS[pin.name]
        getter, setter = f"_get_{backend}_sdp_enabled", f"_set_sdp_use_{backend}"

        def enable(original: Any, wanted: bool) -> None:
            enabled = pin.choose(wanted, False)
            original(enabled)
            self._is_enabled[backend] = enabled
            if pin.is_on:
                self._is_denied[backend] = wanted
            self._settle_math()

        self._is_enabled[backend] = getattr(self._native, getter)() and not pin.is_on
        if pin.is_on:
            self._is_denied[backend] = True
            getattr(self._native, setter)(False)
            pin.replace("_set_sdp_use_math", self._enable_math)
        pin.watch_reads(getter)
        pin.replace(setter, enable)

    def _enable_math(self, original: Any, wanted: bool) -> None:
        self._wants_math = wanted
        original(wanted)
        self._settle_math()

    def _settle_math(self) -> None:
        if self._is_denied:
            stands_in = any(self._is_denied.values()) and not any(self._is_enabled.values())
            self._set_math(self._wants_math or stands_in)


def _compiler_fields(pin: Pin) -> None:
    module, fields = COMPILER_FIELDS[pin.name]
    after_import(module, lambda config: pin.attempt(lambda: _hold_fields(pin, config, fields)))


def _hold_fields(pin: Pin, config: Any, fields: dict[str, bool]) -> None:
    """The stored value is changed, and not just what is read, since the keys of the compile cache are made from it."""
    own_class: Any = type(config)
    assign, patch = own_class.__setattr__, own_class.patch

    def chosen(field: str, wanted: Any) -> Any:
        if field not in fields or bool(wanted) == fields[field]:
            return wanted
        # PyTorch's own code turns a feature on for the job, from a `mode` or a variable.
        if wanted:
            uses(f"asks-for {pin.name}")
        return pin.choose(wanted, fields[field])

    def patch_chosen(self: Any, arg1: Any = None, arg2: Any = None, **kwargs: Any) -> Any:
        changes = {arg1: arg2} if isinstance(arg1, str) else arg1 or kwargs
        return patch(self, {field: chosen(field, wanted) for field, wanted in changes.items()})

    for field, pinned in fields.items():
        current = functools.reduce(getattr, field.split("."), config)
        if chosen(field, current) != current:
            assign(config, field, pinned)
    own_class.__setattr__ = lambda self, field, wanted: assign(self, field, chosen(field, wanted))
    own_class.patch = patch_chosen


def _eager_stance(pin: Pin) -> None:
    def hold(dynamo: Any) -> None:
        eager = dynamo.eval_frame.DynamoStance("force_eager")
        set_stance = dynamo.decorators._set_stance
        set_stance(eager)
        dynamo.decorators._set_stance = lambda _wanted: set_stance(eager)

    if pin.is_on:
        after_import("torch._dynamo", lambda dynamo: pin.attempt(lambda: hold(dynamo)))


def attach_all(torch: Any, on: list[str]) -> None:
    attachers: dict[str, Callable[[Pin], None]] = {
        "cudnn-benchmark": _cudnn_benchmark,
        "cudnn": _cudnn,
        "tf32": _tf32,
        "cublaslt": _cublaslt,
        "expandable-segments": _expandable_segments,
        "graphed-callables": _graphed_callables,
        "eager-stance": _eager_stance,
        **dict.fromkeys(ATTENTION_BACKENDS, AttentionBackends(torch).attach),
        **dict.fromkeys(COMPILER_FIELDS, _compiler_fields),
    }
    for name, attach in attachers.items():
        pin = Pin(torch, name, name in on)
        pin.attempt(functools.partial(attach, pin))
