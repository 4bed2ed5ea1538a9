"""Wraps the functions of compiled extension modules as they load, since no dispatcher sees their calls.

This starts before PyTorch is imported, because a job may import an extension first.
"""

from __future__ import annotations

import importlib.machinery
import os
import sys
from types import FrameType, ModuleType
from typing import Any, Protocol

from cutriage_probe.ownership import MACHINERY, is_installed, is_standard
from cutriage_probe.parts import Part, attempt

FUNCTION_TYPES = {"builtin_function_or_method", "nb_func", "cython_function_or_method"}
# Their functions launch none of the job's kernels, and other code relies on what type they are.
LEFT_ALONE = MACHINERY | {"numpy", "cuda", "cupy", "cupy_backends", "jaxlib", "tensorflow", "pyarrow", "ray"}
TRITON_HELPERS = {"__triton_launcher", "cuda_utils", "hip_utils"}
# A library's dependencies are named near its start, and its sections at its end.
GPU_MARKS = (b"libtorch", b"libc10", b"libcuda", b".nv_fatbin")
SEARCHED_BYTES = 8 << 20


class Observer(Protocol):
    def loaded(self, module: ModuleType) -> None: ...

    def call(self, function: Function, caller: FrameType | None, args: Any, kwargs: dict[str, Any]) -> Any: ...


_observer: Observer | None = None


class Function:
    """Stands in for a compiled function. Like one, and unlike a Python function, it never binds as a method."""

    def __init__(self, real: Any, module: ModuleType, path: str) -> None:
        self.__wrapped__ = real
        self.__doc__ = real.__doc__
        self.__module__ = getattr(real, "__module__", None) or module.__name__
        self.cutriage_module = module
        # From the module to the function, through any submodules.
        self.cutriage_path = path

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _observer is None:
            return self.__wrapped__(*args, **kwargs)
        return _observer.call(self, sys._getframe().f_back, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__name__)


def watch() -> None:
    loader_class: Any = importlib.machinery.ExtensionFileLoader
    real_exec = loader_class.exec_module

    def exec_module(loader: Any, module: ModuleType) -> None:
        real_exec(loader, module)
        attempt(Part.EXTENSIONS, lambda: _loaded(module, loader.name, loader.path))

    loader_class.exec_module = exec_module


def observe(observer: Observer) -> None:
    global _observer
    _observer = observer


def _loaded(module: ModuleType, name: str, file: str) -> None:
    if name.partition(".")[0] in LEFT_ALONE or name in TRITON_HELPERS or is_standard(file):
        return
    # Of the hundreds of installed extensions, only those that can reach a tensor or a GPU matter.
    if is_installed(file) and not _uses_torch_or_cuda(file):
        return
    _wrap_functions(module, module, "")
    if _observer is not None:
        _observer.loaded(module)


def _wrap_functions(module: ModuleType, holder: ModuleType, prefix: str) -> None:
    for name, value in list(vars(holder).items()):
        if name.startswith("__"):
            continue
        if type(value).__name__ in FUNCTION_TYPES and _was_defined_in(value, holder):
            setattr(holder, name, Function(value, module, prefix + name))
        elif isinstance(value, ModuleType) and value.__name__ == f"{holder.__name__}.{name}":
            _wrap_functions(module, value, f"{prefix}{name}.")


def _was_defined_in(function: Any, module: ModuleType) -> bool:
    """A Cython module also holds the functions that it imported."""
    home = getattr(function, "__module__", None)
    return home is None or bool(home.rpartition(".")[2] == module.__name__.rpartition(".")[2])


def _uses_torch_or_cuda(file: str) -> bool:
    with open(file, "rb") as library:
        content = library.read(SEARCHED_BYTES)
        library.seek(max(len(content), os.path.getsize(file) - SEARCHED_BYTES))
        content += library.read()
    return any(mark in content for mark in GPU_MARKS)
