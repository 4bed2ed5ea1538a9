"""Whose code a frame runs, and how a script would import a module."""

from __future__ import annotations

import os
import sys
import sysconfig
from types import FrameType, ModuleType

from cutriage_probe.operators import Recipe

# Lines in these packages are never the line that the user is looking for.
MACHINERY = {"torch", "functorch", "triton", "cutriage_probe", "cutriage_hook", "sitecustomize"}
MAIN_MODULES = {"__main__", "__mp_main__"}
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
MOST_FILES = 50_000

_is_users_file: dict[str, bool] = {}


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename, frame)


def is_users_file(file: str, frame: FrameType) -> bool:
    known = _is_users_file.get(file)
    if known is None:
        if len(_is_users_file) >= MOST_FILES:
            _is_users_file.clear()
        # Inductor names the modules that it generates after itself, wherever their files are.
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        torch_folder = sys.modules["torch"].__path__[0] + os.sep
        is_generated = file.startswith(("<frozen ", "<eval_with_key>", torch_folder))
        known = _is_users_file[file] = not (package in MACHINERY or is_generated or is_standard(file))
    return known


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def is_standard(file: str) -> bool:
    return file.startswith(STANDARD_LIBRARY) and not is_installed(file)


def add_import(recipe: Recipe, name: str, file: str) -> str:
    """Makes the recipe import this module, and returns what the script calls it."""
    file = os.path.abspath(file)
    folder = import_folder(name, file)
    if folder is None:
        variable = name.rpartition(".")[2]
        lines = [
            f"spec = importlib.util.spec_from_file_location({name!r}, {file!r})",
            f"{variable} = importlib.util.module_from_spec(spec)",
            f"spec.loader.exec_module({variable})",
        ]
        recipe.statements += ["import importlib.util", "\n".join(lines)]
        return variable
    add_folder(recipe, folder)
    add_folders_of(recipe, name)
    if f"import {name}" not in recipe.statements:
        recipe.statements.append(f"import {name}")
    return name


def add_folders_of(recipe: Recipe, name: str) -> None:
    """Adds the folders of a module that is not installed, and of all such modules that it uses."""
    waiting = [name]
    seen = set(MAIN_MODULES)
    while waiting:
        name = waiting.pop()
        members = getattr(sys.modules.get(name), "__dict__", {})
        file = members.get("__file__")
        if name in seen or not file or is_installed(file) or is_standard(file) or name.partition(".")[0] in MACHINERY:
            continue
        seen.add(name)
        folder = import_folder(name, os.path.abspath(file))
        if folder is not None:
            add_folder(recipe, folder)
        for value in list(members.values()):
            if isinstance(value, ModuleType):
                waiting.append(value.__name__)
            elif callable(value):
                waiting.append(str(getattr(value, "__module__", "")))


def add_folder(recipe: Recipe, folder: str) -> None:
    is_found_anyway = os.path.basename(folder) in ("site-packages", "dist-packages") or is_standard(folder + os.sep)
    if not is_found_anyway and folder not in recipe.folders:
        recipe.folders.append(folder)


def import_folder(name: str, file: str) -> str | None:
    """The entry of sys.path under which `import name` finds `file`, if there can be one."""
    folder, base = os.path.split(file)
    stem = base.partition(".")[0]
    path = folder if stem == "__init__" else os.path.join(folder, stem)
    ending = os.sep + name.replace(".", os.sep)
    if not path.endswith(ending) or not all(part.isidentifier() for part in name.split(".")):
        return None
    return path[: -len(ending)] or os.sep
