"""Tells caches from the user's files, by the rules in profiles/keeping.toml."""

from __future__ import annotations

import enum
import os
from fnmatch import fnmatchcase
from typing import Any


class Standing(enum.Enum):
    USERS = enum.auto()
    # What is new there stays, and what is old is kept safe.
    LIKELY_CACHE = enum.auto()
    LEFT_ALONE = enum.auto()


class Caches:
    def __init__(self, rules: dict[str, Any], working_folder: str) -> None:
        self._rules = rules
        self._working_folder = working_folder
        self._resolved: dict[str, str] = {}

    def standing(self, path: str, is_folder: bool) -> Standing:
        if self.is_a_tools(path):
            return Standing.LEFT_ALONE
        names = path[len(os.path.commonpath([path, self._working_folder])) :].split(os.sep)
        if self._has_name(names, "checkpoint_names"):
            return Standing.USERS
        folders = names if is_folder else names[:-1]
        if self._has_name(folders, "cache_names"):
            return Standing.LIKELY_CACHE if self._has_name(names[-1:], "weights_names") else Standing.LEFT_ALONE
        if self._has_name(folders, "likely_cache_names") or self._is_in(path, "likely_cache_folders"):
            return Standing.LIKELY_CACHE
        return Standing.USERS

    def is_a_tools(self, path: str) -> bool:
        return self._is_in(path, "tool_folders")

    def _has_name(self, names: list[str], rule: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for name in names for pattern in self._rules[rule])

    def _is_in(self, path: str, rule: str) -> bool:
        for entry in self._rules[rule]:
            folder = self._expand(entry)
            if folder is not None and _lies_in(path, folder) and not _lies_in(self._working_folder, folder):
                return True
        return False

    def _expand(self, entry: str) -> str | None:
        """A job may set its variables at any time."""
        if not entry.startswith("$"):
            return entry
        variable, _, rest = entry[1:].partition(os.sep)
        value = os.environ.get(variable) or ("/tmp" if variable == "TMPDIR" else None)
        if value is None:
            return None
        folder = os.path.join(value, rest)
        if folder not in self._resolved:
            self._resolved[folder] = os.path.realpath(folder)
        return self._resolved[folder]


def _lies_in(path: str, folder: str) -> bool:
    """A `*` at the end of `folder` stands for the rest of its name."""
    return (path + os.sep).startswith(folder[:-1] if folder.endswith("*") else folder + os.sep)
