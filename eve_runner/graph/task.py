"""A step whose inputs are known, and its computation: the same here and on a worker."""

from collections.abc import Callable
from pkgutil import resolve_name

import msgspec

from eve_plugins.errors import PluginError
from eve_runner.errors import EveError
from eve_runner.graph.step import Job
from eve_runner.graph.trace import Recipe
from eve_runner.graph.workspace import NoModel, Workspace
from eve_runner.hardware import environment
from eve_runner.hardware.placement import Placement
from eve_store import Link, Record


class Task(Record, tag="eve.order.v1", frozen=True, kw_only=True):
    name: str
    key: str
    recipe: Recipe
    parameters_type: str
    """`module:class`"""
    inputs: dict[str, Link]
    environment: environment.Environment
    memoize: bool
    files: dict[str, Link] | msgspec.UnsetType = msgspec.UNSET
    """For a worker, by SHA-256: the content of each file that the parameters pin."""


def run_task(task: Task, workspace: Workspace, report: Callable[[float], None]) -> Link:
    operation: Callable[[Job, msgspec.Struct], Record] = resolve_name(task.recipe.operation)
    parameters = msgspec.convert(task.recipe.parameters, resolve_name(task.parameters_type))
    setting = task.environment
    mode, placement = setting.mode or "reference", setting.placement or Placement()
    if not setting.has_model:
        workspace = Workspace(workspace.store)  # what its key does not cover must be out of its reach
    with environment.numeric_settings(setting.threads, placement), workspace.store.transaction() as tx:
        job = Job(workspace, tx, task.inputs, mode, placement, task.recipe.seed, report)
        try:
            output = tx.put_record(operation(job, parameters))
        except (PluginError, NoModel) as error:
            raise EveError(f"step {task.name}: {error}") from error
        if task.memoize:
            tx.remember(task.key, output)
    return output
