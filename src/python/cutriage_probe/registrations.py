"""Remembers what registered each custom operator, so that a reproducer can load the same thing."""

from __future__ import annotations

import functools
import os
import sys
from types import FrameType
from typing import Any, Callable, NamedTuple

import torch

from cutriage_probe import excerpts
from cutriage_probe.operators import Recipe
from cutriage_probe.ownership import MAIN_MODULES, add_import, is_users
from cutriage_probe.parts import Part, attempt, lose


class Module(NamedTuple):
    name: str
    file: str


class SharedLibrary(NamedTuple):
    file: str


class ScriptLine(NamedTuple):
    file: str
    line: int


_sources: dict[str, list[Module | SharedLibrary | ScriptLine]] = {}
_accounted_for: set[str] = set()


def watch() -> None:
    _accounted_for.update(_operator_names())
    library: Any = torch.library.Library
    library.define = _noting_the_caller(library.define)
    library.impl = _noting_the_caller(library.impl)
    ops_class: Any = type(torch.ops)
    real_load = ops_class.load_library

    @functools.wraps(real_load)
    def load_library(ops: Any, path: str, *args: Any, **kwargs: Any) -> None:
        real_load(ops, path, *args, **kwargs)
        note_new_operators(SharedLibrary(os.path.abspath(path)))

    ops_class.load_library = load_library


def note_new_operators(source: Module | SharedLibrary) -> None:
    """C++ registers its operators as its library loads."""
    try:
        for name in _operator_names() - _accounted_for:
            _accounted_for.add(name)
            _sources.setdefault(name, []).append(source)
    except Exception as error:
        lose(Part.REGISTRATIONS, error)


def is_custom(name: str) -> bool:
    return not name.startswith("aten::") and (name in _sources or name not in _accounted_for)


def recipe_for(name: str, callee: str) -> Recipe | None:
    if name not in _sources:
        return None
    recipe = Recipe(callee)
    lines: dict[str, list[int]] = {}
    for source in _sources[name]:
        if isinstance(source, Module):
            add_import(recipe, source.name, source.file)
        elif isinstance(source, SharedLibrary):
            recipe.statements.append(f"torch.ops.load_library({source.file!r})")
        else:
            lines.setdefault(source.file, []).append(source.line)
    for file, numbers in lines.items():
        excerpts.add_lines(recipe, file, numbers)
    return recipe


def _operator_names() -> set[str]:
    return {name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}


def _noting_the_caller(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def noting(library: Any, *args: Any, **kwargs: Any) -> Any:
        result = method(library, *args, **kwargs)
        caller = sys._getframe(1)
        operator = args[0] if args else kwargs.get("schema", kwargs.get("op_name"))
        attempt(Part.REGISTRATIONS, lambda: _note_caller(library.ns, operator, caller))
        return result

    return noting


def _note_caller(namespace: str, operator: Any, caller: FrameType) -> None:
    # This is a schema, a name, or an overload.
    text = operator if isinstance(operator, str) else operator._schema.name
    name = f"{namespace}::{text.partition('(')[0].rpartition('::')[2].partition('.')[0].strip()}"
    _accounted_for.add(name)
    source = _source_of(caller)
    if source is not None and source not in _sources.setdefault(name, []):
        _sources[name].append(source)


def _source_of(frame: FrameType | None) -> Module | ScriptLine | None:
    """The module that was being imported, or else the innermost line of the main script."""
    while frame is not None:
        name = frame.f_globals.get("__name__", "")
        file = frame.f_code.co_filename
        if name in MAIN_MODULES:
            return ScriptLine(file, frame.f_lineno)
        if frame.f_code.co_name == "<module>":
            return Module(name, file) if is_users(frame) else None
        frame = frame.f_back
    return None
