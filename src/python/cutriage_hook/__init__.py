"""The hook that cutriage loads into every Python process of a job.

It runs before the user's first line, on Python 3.8 and later, so it imports only what Python has
already loaded. Even `typing` and `json` would cost several milliseconds. Nothing here may raise
into the job: a failure becomes a note in the rank's folder.
"""

from __future__ import annotations

import os
import sys

from cutriage_hook.clusters import watch_clusters
from cutriage_hook.imports import after_import, watch_imports
from cutriage_hook.notes import attempt, note, rank_folder
from cutriage_hook.ranks import watch_ranks
from cutriage_hook.ray_workers import watch_ray
from cutriage_hook.stacks import answer_if_a_loaders_worker, answer_with_stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

__all__ = ["after_import", "attempt", "note", "rank_folder", "start"]

_started = False


def start() -> None:
    """Starts each part of the hook, once, even if one cutriage runs inside another."""
    global _started
    if _started:
        return
    _started = True
    watch_imports()
    note("loaded", ".".join(str(part) for part in sys.version_info[:3]))
    attempt("empty variables", _restore_empty_variables)
    attempt("keeping files", _keep_files)
    if os.environ.get("CUTRIAGE_SWITCHES"):
        attempt("switches", _start_switches)
    attempt("clusters", watch_clusters)
    attempt("stacks", answer_with_stacks)
    os.register_at_fork(after_in_child=lambda: attempt("stacks", answer_if_a_loaders_worker))
    after_import("torch.distributed.distributed_c10d", _watch_process_groups)
    _after_torch("aborts", _watch_aborts)
    after_import("torch", _watch_training)
    if os.environ.get("CUTRIAGE_TORCH_CACHE") == "off":
        _after_torch("pools", _watch_torchs_cache)
    if os.environ.get("CUTRIAGE_CUPY_POOL") == "off":
        after_import("cupy", _turn_off_cupys_pool)
    if os.environ.get("TORCH_COMPILE_CACHE_KEY_TAG", "").endswith("-cutriage"):
        _after_torch("compile cache", _keep_compile_cache_apart)
    attempt("ray workers", watch_ray)
    attempt("ranks", watch_ranks)
    after_import("_pytest.config", _add_pytest_plugin)
    if os.environ.get("CUTRIAGE_PROBE"):
        attempt("probe", _start_probe)


def _after_torch(part: str, attach: Callable[[Any], None]) -> None:
    after_import("torch", lambda torch: attempt(part, lambda: attach(torch)))


def _restore_empty_variables() -> None:
    """The sanitizer drops them at every exec, so one shell script in between would lose them."""
    for name in os.environ.get("CUTRIAGE_EMPTY", "").split("="):
        if name:
            os.environ.setdefault(name, "")


def _keep_files() -> None:
    """Only the run folder of a rerun has these settings."""
    folder = rank_folder()
    if folder is None:
        return
    settings_file = os.path.join(os.path.dirname(os.path.dirname(folder)), ".keeping.json")
    if os.path.exists(settings_file):
        import cutriage_keep

        cutriage_keep.start(settings_file)


def _watch_process_groups(c10d: object) -> None:
    from cutriage_hook import process_groups

    process_groups.watch(c10d)


def _watch_aborts(torch: Any) -> None:
    from cutriage_hook import aborts

    # This waits until the process starts CUDA.
    torch.cuda._lazy_call(lambda: attempt("aborts", aborts.print_the_stack_at_an_abort))


def _watch_training(_torch: object) -> None:
    from cutriage_hook import steps

    after_import("torch.optim.optimizer", steps.count_steps)
    after_import("torch.utils.data.dataloader", steps.follow_samples)


def _watch_torchs_cache(torch: object) -> None:
    from cutriage_hook import pools

    pools.watch_torch(torch)


def _turn_off_cupys_pool(cupy: object) -> None:
    from cutriage_hook import pools

    pools.turn_off_cupys(cupy)


def _keep_compile_cache_apart(_torch: object) -> None:
    from cutriage_hook import compile_cache

    compile_cache.keep_apart()


def _start_switches() -> None:
    import cutriage_switches

    cutriage_switches.start()


def _start_probe() -> None:
    import cutriage_probe

    cutriage_probe.start()


def _add_pytest_plugin(config: object) -> None:
    """Unlike PYTEST_PLUGINS, this cannot reach a child process that is unable to import the plugin."""
    # Imported here, so that a failure costs only the plugin, and not the job.
    import cutriage_pytest.journal

    vars(config)["default_plugins"] += (cutriage_pytest.journal.__name__,)
