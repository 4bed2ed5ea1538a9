"""What `rm`, `mv`, `cp` and their kin are about to change. program.sh asks, once the shell has expanded the words.

Keeping a file that the program then leaves alone does no harm, so most options need not be understood.
"""

from __future__ import annotations

import getopt
import os
import string
import sys
from typing import Iterator, NamedTuple

from cutriage_keep import read_settings
from cutriage_keep.changes import Changes

# program.sh does not run the program after this status.
REFUSED = 77
WITH_A_VALUE = "tSm"
SHORT_OPTIONS = "".join(letter + ":" * (letter in WITH_A_VALUE) for letter in string.ascii_letters)
LONG_OPTIONS = {
    "--target-directory": "-t",
    "--suffix": "-S",
    "--mode": "-m",
    "--no-target-directory": "-T",
    "--no-dereference": "-n",
}


class Transfer(NamedTuple):
    source: str
    target: str


def main() -> None:
    python_folder, program, *arguments = sys.argv[1:]
    settings_file = os.path.join(os.path.dirname(os.path.realpath(python_folder)), ".keeping.json")
    try:
        _keep(Changes(read_settings(settings_file), settings_file), program, arguments)
    except getopt.GetoptError:
        # The program refuses these words too.
        return
    except OSError:
        sys.exit(REFUSED)


def _keep(changes: Changes, program: str, arguments: list[str]) -> None:
    pairs, names = getopt.gnu_getopt(list(_with_short_options(arguments)), SHORT_OPTIONS)
    options = dict(pairs)
    names = [name for name in names if name]
    if program == "mkdir":
        for name in names:
            changes.make_folder(_outermost_missing(_whole(name)))
    elif program == "rmdir":
        for name in names:
            changes.count_as_new_if_born_since_the_start(_whole(name))
            changes.remove_folder(_whole(name))
    elif program == "rm":
        for name in names:
            # With a slash at its end, a link means the folder that it leads to.
            path = os.path.realpath(name) if name.endswith(os.sep) else _whole(name)
            changes.count_as_new_if_born_since_the_start(path)
            changes.keep_whole(path)
    else:
        for source, target in _transfers(program, options, names, "--parents" in arguments):
            if program == "mv":
                changes.count_as_new_if_born_since_the_start(source)
                changes.rename(source, target)
            elif program == "cp":
                _copy(changes, source, target)
            elif os.path.lexists(target):
                changes.keep_whole(target)
            else:
                changes.make_link(target)


def _with_short_options(arguments: list[str]) -> Iterator[str]:
    for at, word in enumerate(arguments):
        if word == "--":
            yield from arguments[at:]
            return
        name, _, value = word.partition("=")
        if name in LONG_OPTIONS:
            yield LONG_OPTIONS[name] + value
        elif not word.startswith("--"):
            yield word


def _transfers(program: str, options: dict[str, str], names: list[str], keeps_folders: bool) -> list[Transfer]:
    if "-t" in options:
        names = [*names, options["-t"]]
    elif program == "ln" and len(names) == 1:
        names = [*names, os.curdir]
    if len(names) < 2:
        return []
    *sources, last = names
    replaces_a_link = program == "ln" and "-n" in options and os.path.islink(last)
    if "-T" in options or replaces_a_link or not os.path.isdir(last):
        return [Transfer(_whole(sources[0]), _whole(last))]
    transfers = []
    for source in sources:
        name = source.strip(os.sep) if keeps_folders else os.path.basename(source.rstrip(os.sep))
        transfers.append(Transfer(_whole(source), _whole(os.path.join(last, name))))
    return transfers


def _copy(changes: Changes, source: str, target: str) -> None:
    if not os.path.isdir(source):
        # It may write through a link or a read-only file, or replace it.
        if os.path.islink(target) or not os.access(target, os.W_OK):
            changes.keep_whole(target)
        changes.open(target, os.O_WRONLY | os.O_CREAT)
    elif os.path.isdir(target):
        for name in os.listdir(source):
            _copy(changes, os.path.join(source, name), os.path.join(target, name))
    else:
        changes.make_folder(target)


def _whole(name: str) -> str:
    """Unlike `abspath`, it leaves a `..` that follows a link."""
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def _outermost_missing(path: str) -> str:
    while not os.path.lexists(os.path.dirname(path)):
        path = os.path.dirname(path)
    return path
