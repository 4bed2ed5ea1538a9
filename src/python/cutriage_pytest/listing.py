"""Lists a suite's test files for `cutriage batch`, which runs `pytest --collect-only -p` with this.

The file that CUTRIAGE_PYTEST_LISTING names is made as soon as the plugin loads. When collection ends
it gets each path, with a letter in front and a zero byte behind: `r` for a file that has tests and for
whatever could not be collected, and `s` for whatever skipped itself as it was imported.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Generator

# Taken out of the environment, so that a pytest which a conftest.py starts does not write there too.
_listing = os.environ.pop("CUTRIAGE_PYTEST_LISTING")
_broken: list[str] = []
_skipped: list[str] = []

with open(_listing, "wb"):
    pass


def _path_of(node: Any) -> str:
    # pytest 6 has only fspath.
    return str(getattr(node, "path", None) or node.fspath)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    # With -x or --maxfail, collection would stop at the first file that fails to import.
    config.option.maxfail = 0


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, None]:
    outcome = yield
    if outcome.excinfo is not None or outcome.get_result().passed:
        return
    # Before pytest 8 a conftest.py that fails or skips ends the whole collection, and no path is given.
    path = os.sep if collector is collector.session else _path_of(collector)
    if outcome.get_result().failed:
        _broken.append(path)
    else:
        _skipped.append(path)


def pytest_collection_finish(session: pytest.Session) -> None:
    letters = dict.fromkeys([_path_of(item) for item in session.items] + _broken, b"r")
    for path in _skipped:
        letters.setdefault(path, b"s")
    with open(_listing, "wb") as file:
        file.writelines(letter + os.fsencode(path) + b"\0" for path, letter in letters.items())
