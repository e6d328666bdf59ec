"""What runs on a worker. Each task takes the store's path and ids, and gives back an id or a complaint."""

import threading
import time
from functools import lru_cache
from pathlib import Path

import msgspec

from eve_plugins import PinnedFile, PluginError, use_plugin
from eve_plugins.files import pins_in
from eve_runner.errors import EveError, Refused
from eve_runner.graph.code import code_ids, scope_of
from eve_runner.graph.divergence import differing_paths
from eve_runner.graph.task import Task, run_task
from eve_runner.graph.workspace import Workspace
from eve_runner.hardware import environment
from eve_runner.inputs.model import ModelPin, pin_model
from eve_runner.spec.tables import ExpectedFile, ModelTable
from eve_store import Link, MissingObject, Record, Store

_ONE_AT_A_TIME = threading.Lock()  # a process has one model and one set of numeric settings, however many threads


class Assignment(Record, tag="eve.assignment.v1", frozen=True):
    """Says where a run's model and plugins are. It holds local paths, so no ref ever reaches it."""

    pin: ModelPin | None
    """Null, with an empty path, for a run without a model."""
    path: str
    gguf: str | None
    plugins: list[str]
    """The files of local plugins."""


def objection(store: str, assignment: Link, tasks: list[Link]) -> str | None:
    """Says why this worker cannot take these tasks, if it cannot."""
    with _ONE_AT_A_TIME:
        try:
            _admit(store, assignment, tasks)
        except EveError as error:
            return str(error)
    return None


def take(store: str, assignment: Link, task: Link) -> tuple[Link, float]:
    """Computes a step, and gives its output and seconds. Every task is checked, since workers come and go."""
    from distributed import get_worker

    with _ONE_AT_A_TIME:
        try:
            workspace, (admitted,) = _admit(store, assignment, [task])
        except EveError as error:
            raise refusal(get_worker().name, get_worker().address, str(error)) from None
        for sha256, link in (admitted.files or {}).items():
            if not pins_in(sha256):
                PinnedFile.of(workspace.store.read_bytes(link))
        started = time.perf_counter()
        with workspace.store.derived_from(task):  # which the run wrote as closed as its own sources are
            return run_task(admitted, workspace, lambda share: None), time.perf_counter() - started


def refusal(name: object, address: str, reason: str) -> Refused:
    return Refused(f"the worker {name} ({address}) is refused: {reason}")


def _admit(store: str, assignment: Link, links: list[Link]) -> tuple[Workspace, list[Task]]:
    try:
        workspace = _workspace(store, assignment)
        tasks = [workspace.store.load(link, Task) for link in links]
    except MissingObject:
        raise EveError(f"it does not see the store at {store}, which must be on a shared file system") from None
    for task in tasks:
        asked = task.environment
        here = {
            "code": code_ids(scope_of(task.recipe.operation), task.recipe.code),
            "environment": environment.describe(asked.mode, asked.threads, asked.placement, asked.libraries),
        }
        paths = list(differing_paths(*msgspec.to_builtins([{"code": task.recipe.code, "environment": asked}, here])))
        if paths:
            raise EveError(f"it differs from this process in {', '.join(paths)}")
    return workspace, tasks


@lru_cache(maxsize=1)
def _workspace(path: str, link: Link) -> Workspace:
    """Opens the workspace, which is kept between tasks, and with it the loaded model."""
    store = Store(path)
    assignment = store.load(link, Assignment)
    for file in assignment.plugins:
        try:
            use_plugin(file)
        except PluginError as error:
            raise EveError(str(error)) from None
    if assignment.pin is None:
        return Workspace(store)
    files = (
        {} if assignment.gguf else {name: ExpectedFile(sha256=it.sha256) for name, it in assignment.pin.files.items()}
    )
    pinned = pin_model(ModelTable(path=assignment.path, files=files), Path(), allow_gguf=True)
    if pinned.pin != assignment.pin:
        raise EveError(f"it finds another model at {assignment.path}")
    return Workspace(store, pinned)
