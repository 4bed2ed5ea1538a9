"""What the run folder says about the cutriage that this process runs under."""

from __future__ import annotations

import os

from cutriage_hook.notes import rank_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _read(path: str) -> dict[str, Any]:
    import json

    with open(path, encoding="utf-8") as file:
        fields: dict[str, Any] = json.load(file)
    return fields


class RunFiles:
    """Raises outside a rank."""

    def __init__(self) -> None:
        folder = rank_folder()
        if folder is None:
            raise RuntimeError("this process does not run under cutriage")
        self.rank_folder = folder
        self.run_folder = os.path.dirname(os.path.dirname(folder))
        part = _read(os.path.join(folder, "status.json"))["part"]
        self.part_folder = os.path.join(self.run_folder, "parts", part)
        self.plan = _read(os.path.join(self.part_folder, "plan.json"))
