"""What cutriage asks of the probe, in the JSON file that CUTRIAGE_PROBE names."""

from __future__ import annotations

import json
from typing import NamedTuple


class Rule(NamedTuple):
    """One entry of profiles/index-rules.toml, which describes the fields."""

    operators: list[str]
    check: str
    values: str
    says: str
    why: str
    of: str = "self"
    dimension: int | str = 0
    negative: bool = False
    ignore: str | None = None
    unless: str | None = None


class Capture(NamedTuple):
    """The operator whose real values an earlier run showed to be needed."""

    operator: str
    save_inputs: bool


class Replay(NamedTuple):
    """Run `script` in place of the job's program, in the rank whose folder has this name."""

    script: str
    rank: str


class Settings(NamedTuple):
    rules: list[Rule]
    # The text of each CUDA error that ends a context.
    lasting_errors: list[str]
    capture: Capture | None
    replay: Replay | None
    # The probe sleeps until this many optimizer steps have finished.
    from_step: int
    # Whether to follow values, so as to say where a bad one came from.
    lineage: bool


def read(path: str) -> Settings:
    with open(path, encoding="utf-8") as file:
        fields = json.load(file)
    capture = fields.get("capture")
    replay = fields.get("replay")
    return Settings(
        rules=[Rule(**rule) for rule in fields["rules"]],
        lasting_errors=fields["lasting_errors"],
        capture=Capture(**capture) if capture else None,
        replay=Replay(**replay) if replay else None,
        from_step=fields.get("from_step", 0),
        lineage=fields.get("lineage", True),
    )
