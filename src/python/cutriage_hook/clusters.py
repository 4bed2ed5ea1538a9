"""Notes when the job joins a running cluster, whose workers are out of the sanitizer's sight."""

from __future__ import annotations

from cutriage_hook.imports import after_import
from cutriage_hook.notes import attempt, note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Its name in profiles/processes.toml.
RAY = "Ray"


def watch_clusters() -> None:
    after_import("ray._private.worker", _watch_ray_init)
    # Ray imports this only to connect to a ray:// address.
    after_import("ray.util.client.worker", lambda _module: note("joined", RAY))


def _watch_ray_init(worker: Any) -> None:
    def note_a_join() -> None:
        # The driver is the head only of a cluster that it has just started itself.
        if not worker._global_node.is_head():
            note("joined", RAY)

    worker._post_init_hooks.append(lambda: attempt("ray", note_a_join))
