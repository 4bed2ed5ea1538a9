"""Gives each worker of a running Ray cluster a sanitizer, and notes any work that was done without one.

A driver that joins a cluster counts as having escaped, until it leaves in good order and notes `covered`.
"""

from __future__ import annotations

import os
import sys

from cutriage_hook.clusters import RAY
from cutriage_hook.imports import after_import
from cutriage_hook.notes import attempt, note
from cutriage_hook.run_files import RunFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Tells the rank wrapper, and this hook, that the process is a cluster's worker.
WORKER_VARIABLE = "CUTRIAGE_WORKER"
# With one of these, Ray chooses the workers' Python itself.
OWN_PYTHON = ("pip", "uv", "conda", "container", "image_uri")
SETUP_HOOK = "worker_process_setup_hook"
STORE_NAMESPACE = b"cutriage"


def watch_ray() -> None:
    after_import("ray._private.worker", _watch_connections)
    after_import("ray", _watch_named_actors)
    if os.environ.get(WORKER_VARIABLE):
        after_import("ray._private.function_manager", _watch_work)


def _watch_connections(worker: Any) -> None:
    connect, disconnect = worker.connect, worker.disconnect
    # The start of the keys under which this job's workers report that they have no sanitizer.
    key_starts: list[bytes] = []

    def wrap_workers(node: Any, options: dict[str, Any]) -> None:
        # The workers of a cluster that the driver starts itself are in its own process tree.
        if options.get("mode") == worker.SCRIPT_MODE and not node.is_head():
            key_start = os.urandom(8).hex().encode()
            if _change_job(options["job_config"], key_start):
                key_starts.append(key_start)

    def connect_with_wrapped_workers(node: Any, *arguments: Any, **options: Any) -> Any:
        attempt("ray workers", lambda: wrap_workers(node, options))
        return connect(node, *arguments, **options)

    def account_and_disconnect(*arguments: Any, **options: Any) -> Any:
        if key_starts:
            attempt("ray workers", lambda: _account_for_workers(key_starts.pop()))
        return disconnect(*arguments, **options)

    worker.connect = connect_with_wrapped_workers
    worker.disconnect = account_and_disconnect


def _change_job(job_config: Any, key_start: bytes) -> bool:
    """Returns whether the job's workers will be started through cutriage."""
    # A wrapper would end a detached actor with the job, and a watch changes nothing.
    if RunFiles().plan.get("is_watch"):
        return False
    environment = dict(job_config.runtime_env or {})
    users_hook = environment.get(SETUP_HOOK)
    # `ray job submit` has then already turned the user's hook into a variable, which ours would contradict.
    has_fixed_hook = any("SETUP_HOOK" in name for name in environment.get("env_vars") or {})
    if has_fixed_hook or any(environment.get(key) for key in OWN_PYTHON):
        return False
    environment["py_executable"] = _worker_command(environment.get("py_executable"))
    environment[SETUP_HOOK] = _setup_hook(key_start, users_hook)
    job_config.set_runtime_env(environment)
    return True


def _worker_command(users: str | None) -> str:
    """A line of shell. Where it cannot reach cutriage, or after the run, the worker starts as it would have."""
    from shlex import join, quote

    files = RunFiles()
    cutriage, part = quote(files.plan["program"]), quote(files.part_folder)
    tests = [f"[ -x {cutriage} ]", f"[ -w {part} ]", f"[ ! -e {part}/outcome.json ]"]
    if files.plan["tool"]:
        tests.append(f"command -v {quote(files.plan['tool'])} >/dev/null")
    wrapped = f'exec env {WORKER_VARIABLE}=1 {cutriage} __rank {part} exec "$@"'
    script = f'{" && ".join(tests)} && {wrapped}; exec "$@"'
    return f"{join(['/bin/sh', '-c', script, 'sh'])} {users or quote(sys.executable)}"


def _setup_hook(key_start: bytes, users: str | Callable[[], object] | None) -> Callable[[], None]:
    """Ray runs this in every worker of the job, whichever Python an actor or task has asked for."""
    variable, namespace = WORKER_VARIABLE, STORE_NAMESPACE

    # It is sent to workers that cannot import this module, so it uses nothing from it.
    def report_if_unwrapped() -> None:
        import importlib
        import os
        import socket

        if not os.environ.get(variable):
            store = importlib.import_module("ray.experimental.internal_kv")
            store._internal_kv_put(key_start + socket.gethostname().encode(), b"", namespace=namespace)
        if isinstance(users, str):
            module, _, function = users.rpartition(".")
            getattr(importlib.import_module(module), function)()
        elif users is not None:
            users()

    return report_if_unwrapped


def _account_for_workers(key_start: bytes) -> None:
    store: Any = sys.modules["ray.experimental.internal_kv"]
    for key in store._internal_kv_list(key_start, namespace=STORE_NAMESPACE):
        note("unreached", f"a {RAY} worker on {key[len(key_start) :].decode()}")
        store._internal_kv_del(key, namespace=STORE_NAMESPACE)
    note("covered", RAY)


def _watch_named_actors(ray: Any) -> None:
    """An actor that another job has started runs with that job's settings."""
    from functools import wraps

    get_actor = ray.get_actor

    def note_if_foreign(actor: Any) -> None:
        if actor._actor_id.job_id != ray._private.worker.global_worker.current_job_id:
            name = actor._ray_actor_creation_function_descriptor.class_name
            note("unreached", f"the {RAY} actor {name} of another job")

    @wraps(get_actor)
    def get_and_note(*arguments: Any, **options: Any) -> Any:
        actor = get_actor(*arguments, **options)
        attempt("ray actors", lambda: note_if_foreign(actor))
        return actor

    ray.get_actor = get_and_note


def _watch_work(function_manager: Any) -> None:
    """Notes the actor or the tasks that this worker runs."""
    manager = function_manager.FunctionActorManager
    get_execution_info = manager.get_execution_info
    noted: set[str] = set()

    def note_once(descriptor: Any) -> None:
        work = f"actor {descriptor.class_name}" if descriptor.class_name else f"task {descriptor.function_name}"
        if work not in noted:
            noted.add(work)
            note("work", work)

    def note_and_get(self: Any, job_id: Any, descriptor: Any) -> Any:
        attempt("ray work", lambda: note_once(descriptor))
        return get_execution_info(self, job_id, descriptor)

    manager.get_execution_info = note_and_get
