"""What `rm`, `mv`, `cp` and their kin are about to change. program.sh asks, once the shell has expanded the words.

Keeping a file that the program then leaves alone does no harm, so most options need not be understood.
"""

from __future__ import annotations

import getopt
import os
import re
import string
import sys
from typing import Dict, Iterator, NamedTuple

from cutriage_hook.notes import rank_folder
from cutriage_keep import read_settings
from cutriage_keep.changes import Changes

# program.sh does not run the program after this status.
REFUSED = 77
WITH_A_VALUE = "tSm"
SHORT_OPTIONS = "".join(letter + ":" * (letter in WITH_A_VALUE) for letter in string.ascii_letters)
# The long options that matter. One with no short form gets a letter that these programs do not use.
PARENTS = "-A"
EXCHANGE = "-E"
# It is -P to cp, and -n to ln.
NO_DEREFERENCE = "-N"
LONG_OPTIONS = {
    "--target-directory": "-t",
    "--suffix": "-S",
    "--mode": "-m",
    "--no-target-directory": "-T",
    "--no-dereference": NO_DEREFERENCE,
    "--dereference": "-L",
    "--no-clobber": "-n",
    "--recursive": "-r",
    "--archive": "-a",
    "--dir": "-d",
    "--backup": "-b",
    "--parents": PARENTS,
    "--exchange": EXCHANGE,
}


class Transfer(NamedTuple):
    source: str
    target: str


class Options(Dict[str, str]):
    def has_any(self, letters: str) -> bool:
        return any(f"-{letter}" in self for letter in letters)


def main() -> None:
    python_folder, program, *arguments = sys.argv[1:]
    settings_file = os.path.join(os.path.dirname(os.path.realpath(python_folder)), ".keeping.json")
    if rank_folder() is None and not os.path.exists(settings_file):
        # The run is over, but a build's files still name the path that it found.
        return
    try:
        _keep(Changes(read_settings(settings_file), settings_file), program, arguments)
    except getopt.GetoptError:
        # The program refuses these words too.
        return
    except OSError:
        sys.exit(REFUSED)


def _keep(changes: Changes, program: str, arguments: list[str]) -> None:
    pairs, names = getopt.gnu_getopt(list(_with_short_options(arguments)), SHORT_OPTIONS)
    options = Options(pairs)
    names = [name for name in names if name]
    if program == "mkdir":
        for name in names:
            _make_folders(changes, _whole(name))
    elif program in ("rm", "rmdir"):
        for name in names:
            # With a slash at its end, a link means the folder that it leads to.
            path = os.path.realpath(_whole(name)) if name.endswith(os.sep) else _whole(name)
            if options.has_any("rR") or (program == "rm" and not _is_a_folder(path)):
                changes.count_as_new_if_born_since_the_start(path)
                changes.keep_whole(path)
            elif program == "rmdir" or "-d" in options:
                changes.count_as_new_if_born_since_the_start(path)
                changes.remove_folder(path)
    else:
        for source, target in _transfers(program, options, names):
            if program == "cp":
                if PARENTS in options:
                    _make_folders(changes, os.path.dirname(target))
                _copy(changes, options, source, target)
                continue
            _back_up(changes, options, target)
            if EXCHANGE in options:
                changes.keep_whole(target)
            if program == "mv":
                changes.count_as_new_if_born_since_the_start(source)
                changes.rename(source, target)
            else:
                _replace(changes, target)


def _with_short_options(arguments: list[str]) -> Iterator[str]:
    for at, word in enumerate(arguments):
        if word == "--":
            yield from arguments[at:]
            return
        if not word.startswith("--"):
            yield word
            continue
        # A long option may be cut short. The program refuses one that is then ambiguous.
        name, _, value = word.partition("=")
        short = next((short for long, short in LONG_OPTIONS.items() if long.startswith(name)), None)
        if short is not None:
            yield short + value if short[1] in WITH_A_VALUE else short


def _transfers(program: str, options: Options, names: list[str]) -> list[Transfer]:
    if "-t" in options:
        names = [*names, options["-t"]]
    elif program == "ln" and len(names) == 1:
        names = [*names, os.curdir]
    if len(names) < 2:
        return []
    *sources, last = names
    replaces_a_link = program == "ln" and options.has_any("nN") and os.path.islink(last)
    if "-T" in options or replaces_a_link or not os.path.isdir(last):
        return [Transfer(_whole(sources[0]), _whole(last))]
    transfers = []
    for source in sources:
        name = source.strip(os.sep) if PARENTS in options else os.path.basename(source.rstrip(os.sep))
        transfers.append(Transfer(_whole(source), _whole(os.path.join(last, name))))
    return transfers


def _copy(changes: Changes, options: Options, source: str, target: str) -> None:
    if os.path.islink(source) and options.has_any("rRaPdN") and not options.has_any("LH"):
        _back_up(changes, options, target)
        _replace(changes, target)
    elif not os.path.isdir(source):
        if _is_spared(options, source, target):
            return
        _back_up(changes, options, target)
        # It may write through a link or a read-only file, or replace it.
        if os.path.islink(target) or not os.access(target, os.W_OK):
            changes.keep_whole(target)
        changes.open(target, os.O_WRONLY | os.O_CREAT)
    elif not os.path.isdir(target):
        changes.make_folder(target)
    elif options.has_any("rRa") and os.access(source, os.R_OK):
        if os.path.islink(target):
            changes.keep_whole(target)
        for name in os.listdir(source):
            _copy(changes, options, os.path.join(source, name), os.path.join(target, name))


def _is_spared(options: Options, source: str, target: str) -> bool:
    """A job that stages its dataset with `cp -rn` must not need room for a second one. A later -i undoes -n."""
    if not os.path.isfile(source) or not os.path.isfile(target):
        return False
    is_up_to_date = os.stat(target).st_mtime_ns >= os.stat(source).st_mtime_ns
    return ("-n" in options and "-i" not in options) or ("-u" in options and is_up_to_date)


def _replace(changes: Changes, target: str) -> None:
    if os.path.lexists(target):
        changes.keep_whole(target)
    else:
        changes.make_link(target)


def _back_up(changes: Changes, options: Options, target: str) -> None:
    """The backup gets a suffix or the next number, so this allows for both."""
    if not options.has_any("bS") or not os.path.lexists(target):
        return
    target = target.rstrip(os.sep)
    changes.rename(target, target + (options.get("-S") or os.environ.get("SIMPLE_BACKUP_SUFFIX") or "~"))
    folder, name = os.path.split(target)
    numbered = (re.fullmatch(re.escape(name) + r"\.~([0-9]+)~", other) for other in os.listdir(folder))
    last = max((int(found[1]) for found in numbered if found), default=0)
    changes.rename(target, f"{target}.~{last + 1}~")


def _make_folders(changes: Changes, path: str) -> None:
    """Each step of the way, since `..` may lead back out of a new folder."""
    so_far = os.sep
    for name in path.split(os.sep):
        so_far = os.path.join(so_far, name)
        changes.make_folder(so_far)


def _is_a_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _whole(name: str) -> str:
    """Unlike `abspath`, it leaves a `..` that follows a link, and works in a folder that has been removed."""
    return os.path.join(os.readlink("/proc/self/cwd"), name)
