"""A step whose inputs are known, and its computation: the same here and on a worker."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import msgspec

from eve_plugins.errors import PluginError
from eve_plugins.unpinned import watched_step
from eve_runner.errors import EveError
from eve_runner.graph.code import OWN_PACKAGES, is_plugins, package_of
from eve_runner.graph.step import Job
from eve_runner.graph.trace import Recipe
from eve_runner.graph.workspace import NoModel, Workspace
from eve_runner.hardware import environment
from eve_runner.hardware.placement import Placement
from eve_store import InvalidRecord, LimitExceeded, Link, Record, canonical


class Task(Record, tag="eve.order.v1", frozen=True, kw_only=True):
    name: str
    key: str
    """Its key in the memo."""
    recipe: Recipe
    parameters_type: str
    """`module:class`"""
    inputs: dict[str, Link]
    environment: environment.Environment
    memoize: bool
    files: dict[str, Link] | msgspec.UnsetType = msgspec.UNSET
    """For a worker, by SHA-256: the content of each file that the parameters pin."""


def run_task(task: Task, workspace: Workspace, report: Callable[[float], None]) -> Link:
    operation: Callable[[Job, msgspec.Struct], Record] = _imported(task, task.recipe.operation)
    try:
        parameters = msgspec.convert(task.recipe.parameters, _imported(task, task.parameters_type))
    except msgspec.ValidationError as error:
        raise EveError(f"step {task.name}: its parameters do not fit their type: {error}") from error
    setting = task.environment
    mode, placement = setting.mode or "reference", setting.placement or Placement()
    if not setting.has_model:
        workspace = Workspace(workspace.store)  # what its key does not cover must be out of its reach
    with environment.numeric_settings(setting.threads, placement), workspace.store.transaction() as tx:
        job = Job(workspace, tx, task.inputs, mode, placement, task.recipe.seed, report)
        try:
            if is_plugins(task.recipe.operation):
                packages = task.recipe.code.keys() - OWN_PACKAGES | {package_of(task.recipe.operation)}
                with watched_step(operation, parameters, packages, workspace.store.path):
                    record = operation(job, parameters)
                _require_loadable(record)
            else:
                record = operation(job, parameters)
            output = tx.put_record(record)
        except (PluginError, NoModel) as error:
            raise EveError(f"step {task.name}: {error}") from error
        if task.memoize:
            tx.remember(task.key, output)
    return output


def _imported(task: Task, name: str) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise EveError(f"step {task.name}: {name!r} cannot be imported: {error}") from error


def _require_loadable(record: object) -> None:
    """Refuses an output that could not be stored or read back, since a struct does not check its fields' types."""
    if not isinstance(record, Record):
        raise PluginError(f"it returned {'None' if record is None else f'a {type(record).__name__}'}, not a Record")
    try:
        msgspec.json.decode(canonical(record), type=type(record))
    except (InvalidRecord, LimitExceeded, msgspec.ValidationError) as error:
        raise PluginError(f"the {type(record).__name__} that it returned is not valid: {error}") from error
