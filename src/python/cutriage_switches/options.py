"""Asks the job's own argument parser which of the switches' flags it has, and which of them would change a value.

vLLM and SGLang rename their flags often, so no table of versions could be kept true.
"""

from __future__ import annotations

import functools
from typing import Any

from cutriage_hook.notes import attempt
from cutriage_switches.survey import uses


def watch(argparse: Any, flags: list[str]) -> None:
    """Each of `flags` is written as `--flag`, `--flag value` or `--flag.field value`."""
    parse = argparse.ArgumentParser.parse_known_args
    parse_strictly = argparse.ArgumentParser.parse_args

    @functools.wraps(parse)
    def parse_and_note(parser: Any, *args: Any, **kwargs: Any) -> Any:
        parsed = parse(parser, *args, **kwargs)
        attempt("survey", lambda: _note_flags(parser, parsed[0], flags))
        return parsed

    @functools.wraps(parse_strictly)
    def parse_strictly_and_note(*args: Any, **kwargs: Any) -> Any:
        namespace = parse_strictly(*args, **kwargs)
        # It refuses every flag that it does not know. One with no port is some helper's, and not the server's.
        if hasattr(namespace, "port"):
            uses("parser")
        return namespace

    argparse.ArgumentParser.parse_known_args = parse_and_note
    argparse.ArgumentParser.parse_args = parse_strictly_and_note


def _note_flags(parser: Any, namespace: Any, flags: list[str]) -> None:
    for written in flags:
        name, _, value = written.partition(" ")
        flag, _, field = name.partition(".")
        action = parser._option_string_actions.get(flag)
        if action is None:
            continue
        uses("parser")
        if action.choices is not None and value not in map(str, action.choices):
            continue
        uses(f"takes {written}")
        current = getattr(namespace, action.dest, None)
        if field:
            current = current.get(field) if isinstance(current, dict) else getattr(current, field, None)
        if _would_change(current, action, flag, value):
            uses(f"changed-by {written}")


def _would_change(current: Any, action: Any, flag: str, value: str) -> bool:
    if current is None:
        return True
    if value:
        # An enum's member is typed by its name.
        return str(getattr(current, "name", current)).lower() != value.lower()
    # BooleanOptionalAction has no constant.
    return bool(current != (not flag.startswith("--no-") if action.const is None else action.const))
