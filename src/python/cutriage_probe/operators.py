"""What is the same in every call of an operator. It is written to the record once."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any, Callable

from cutriage_probe.settings import Rule

_numbers = itertools.count()


@dataclass
class Recipe:
    """How a script gets hold of the operator."""

    # The expression to call.
    callee: str
    # Folders for sys.path, variables to set before any import, and statements to run after `import torch`.
    folders: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    statements: list[str] = field(default_factory=list)


@dataclass
class Operator:
    name: str
    # builtin, custom, extension, triton, inductor or graph
    kind: str
    parameters: list[str]
    # Returns None where no script could reach the operator.
    find_recipe: Callable[[], Recipe | None]
    rules: list[Rule] = field(default_factory=list)
    # The dispatcher leaves out trailing arguments that have their default value.
    defaults: dict[str, object] = field(default_factory=dict)
    # False for views, which launch nothing, and for collectives, which wait for other ranks.
    waits_for_device: bool = True
    is_collective: bool = False
    # For an operator that a dispatch mode sees: its OpOverload.
    overload: Any = None
    number: int = field(default_factory=lambda: next(_numbers))

    def description(self) -> dict[str, object]:
        try:
            recipe = self.find_recipe()
        except Exception:
            # The operator can still be named.
            recipe = None
        return {
            "number": self.number,
            "name": self.name,
            "kind": self.kind,
            "parameters": self.parameters,
            "recipe": vars(recipe) if recipe else None,
        }
