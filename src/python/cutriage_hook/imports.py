"""Runs our code after the job imports a module, and keeps our own packages importable."""

from __future__ import annotations

import os
import sys

from cutriage_hook.notes import attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
OUR_PREFIX = "cutriage_"

_waiting: dict[str, list[Callable[[ModuleType], object]]] = {}


def watch_imports() -> None:
    sys.meta_path.insert(0, _Finder())


def after_import(name: str, callback: Callable[[ModuleType], object]) -> None:
    """Calls `callback(module)` once, when the job has imported `name`, or now if it already has.

    It never imports the module itself. An exception in the callback is noted, and the job goes on.
    """
    module = sys.modules.get(name)
    if module is None:
        _waiting.setdefault(name, []).append(callback)
    else:
        _call(name, callback, module)


def _call(name: str, callback: Callable[[ModuleType], object], module: ModuleType) -> None:
    attempt(f"after importing {name}", lambda: callback(module))


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is None and name.startswith(OUR_PREFIX):
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [OUR_FOLDER])
        # Another import hook may search again from the top, which would come back here for ever.
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec = self._ask_the_others(name, path, target)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            loader: Any = _Loader(spec)
            spec.loader = loader
        return spec

    def _ask_the_others(self, name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
        for finder in list(sys.meta_path):
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs. Merely finding a module calls nothing."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = self._loader
        module.__loader__ = self._loader
        self._loader.exec_module(module)
        name = self._spec.name
        for callback in _waiting.pop(name, []):
            # A module may put another object in its own place.
            _call(name, callback, sys.modules.get(name, module))
