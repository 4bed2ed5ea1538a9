"""Inductor's kernels, which its generated code calls directly: Triton on a GPU, and C++ on a CPU."""

from __future__ import annotations

from types import FrameType, ModuleType
from typing import Any

from cutriage_probe import excerpts, triton_kernels
from cutriage_probe.operators import Operator, Recipe
from cutriage_probe.parts import Part
from cutriage_probe.recorder import Call, Recorder
from cutriage_probe.values import Source

STREAM = Source("torch.cuda.current_stream().cuda_stream")


def is_generated(module: ModuleType) -> bool:
    """Inductor loads each C++ kernel as a module named `HASH.kernel`."""
    name = module.__spec__.name if module.__spec__ else ""
    digest, _, last = name.partition(".")
    return last == "kernel" and len(digest) > 40


def operator_for(kernel: object, caller: FrameType | None, fallback: str, parameters: list[str]) -> Operator:
    """The generated code that calls a kernel has its name and its source."""
    names = [name for name, value in caller.f_globals.items() if value is kernel] if caller else []
    if caller is None or not names:
        return Operator(fallback, "inductor", parameters, lambda: None)
    file = caller.f_code.co_filename
    callee = names[0] if callable(kernel) else f"{names[0]}.run"

    def find_recipe() -> Recipe:
        recipe = Recipe(callee)
        excerpts.add_name(recipe, file, names[0])
        recipe.statements.append("async_compile.wait(globals())")
        return recipe

    return Operator(names[0], "inductor", parameters, find_recipe)


def watch_triton_kernels(heuristics: ModuleType, recorder: Recorder) -> None:
    # The kernels are pickled for Inductor's cache, so nothing of ours may be kept on them.
    operators: dict[tuple[str, str], Operator] = {}

    def describe(kernel: Any, caller: FrameType, args: Any, kwargs: dict[str, Any]) -> Call:
        name = kernel.inductor_meta.get("kernel_name") or kernel.fn.__name__
        key = (name, str(kernel.filename))
        if key not in operators:
            operators[key] = operator_for(kernel, caller, name, list(kernel.fn.arg_names))
        keywords = dict(kwargs)
        if "stream" in keywords:
            keywords["stream"] = STREAM
        return Call(operators[key], args, keywords, caller)

    triton_kernels.record_runs(heuristics.CachingAutotuner, recorder, Part.INDUCTOR, describe)
