"""Copies a definition, with what it needs, out of a file that a reproducer cannot import.

Importing the job's main script would run the job, and Inductor's files vanish with its cache.
"""

from __future__ import annotations

import ast
import functools
import linecache
import textwrap
from typing import NamedTuple

from cutriage_probe.operators import Recipe
from cutriage_probe.ownership import add_folders_of

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)


class File(NamedTuple):
    lines: list[str]
    tree: ast.Module
    # The top-level statements that give each name its value, or set an attribute on it.
    setters: dict[str, list[ast.stmt]]


def add_lines(recipe: Recipe, path: str, lines: list[int]) -> None:
    """Adds the statements at these lines."""
    file = _read(path)
    _add(recipe, file, [_statement_at(file, line) for line in lines])


def add_name(recipe: Recipe, path: str, name: str) -> None:
    """Adds the statements that define a top-level name."""
    file = _read(path)
    _add(recipe, file, file.setters[name])


def _add(recipe: Recipe, file: File, roots: list[ast.stmt]) -> None:
    chosen = set(roots)
    waiting = list(chosen)
    while waiting:
        for name in _global_names_used(waiting.pop()):
            for setter in file.setters.get(name, []):
                if setter not in chosen:
                    chosen.add(setter)
                    waiting.append(setter)
    for statement in sorted(chosen, key=_first_line):
        text = textwrap.dedent("".join(file.lines[_first_line(statement) - 1 : statement.end_lineno])).rstrip()
        if isinstance(statement, IMPORTS):
            _add_folders(recipe, statement)
        if text != "import torch" and text not in recipe.statements:
            recipe.statements.append(text)


def _add_folders(recipe: Recipe, statement: ast.Import | ast.ImportFrom) -> None:
    names = [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else [statement.module or ""]
    for name in names:
        add_folders_of(recipe, name)


@functools.lru_cache(maxsize=4)
def _read(path: str) -> File:
    lines = linecache.getlines(path)
    tree = ast.parse("".join(lines))
    setters: dict[str, list[ast.stmt]] = {}
    for statement in tree.body:
        for name in _names_set(statement):
            setters.setdefault(name, []).append(statement)
    return File(lines, tree, setters)


def _names_set(statement: ast.stmt) -> list[str]:
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, IMPORTS):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Try) and all(isinstance(inner, IMPORTS) for inner in statement.body):
        return [name for inner in statement.body for name in _names_set(inner)]
    if isinstance(statement, ASSIGNMENTS):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    return []


def _global_names_used(statement: ast.stmt) -> set[str]:
    used = set()
    local = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add(node.id)
        elif isinstance(node, ast.arg):
            local.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(statement, DEFINITIONS):
            local.add(node.id)
    return used - local


def _statement_at(file: File, line: int) -> ast.stmt:
    """A definition whose decorators or header hold the line, or else the simple statement there."""
    for node in ast.walk(file.tree):
        if isinstance(node, DEFINITIONS) and _first_line(node) <= line <= node.lineno:
            return node
        if isinstance(node, (ast.Expr, *ASSIGNMENTS)) and node.lineno <= line <= (node.end_lineno or node.lineno):
            return node
    raise LookupError(f"no definition is at line {line}")


def _first_line(statement: ast.stmt) -> int:
    if isinstance(statement, DEFINITIONS) and statement.decorator_list:
        return statement.decorator_list[0].lineno
    return statement.lineno
