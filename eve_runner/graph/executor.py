"""Computing steps through the memo, and keeping the trace of what was done."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, TypeVar

import msgspec

from eve_plugins.unpinned import stamp
from eve_runner.graph.code import code_ids, is_plugins, scope_of
from eve_runner.graph.libraries import declared_libraries
from eve_runner.graph.step import Step
from eve_runner.graph.task import Task, run_task
from eve_runner.graph.trace import CARRIED, MODEL, Recipe, TakenStep, Trace
from eve_runner.graph.workspace import Workspace
from eve_runner.hardware import environment
from eve_store import Link, Record, link_to

if TYPE_CHECKING:
    from eve_runner.graph.dask.client import Workers
    from eve_runner.graph.progress import Progress

R = TypeVar("R", bound=Record)

log = logging.getLogger(__name__)


class Executor:
    """Runs the steps of one run, each at most once: in this process, or on `workers`.

    With `memoize` off it neither reads nor writes the memo.
    """

    def __init__(
        self, workspace: Workspace, seed: int, progress: Progress, memoize: bool = True, workers: Workers | None = None
    ) -> None:
        self.workspace = workspace
        self.progress = progress
        self._seed = seed
        self._memoize = memoize
        self._workers = workers
        self._outputs: dict[str, Link] = {}
        self._cached: dict[str, Link | None] = {}
        self._taken: dict[str, TakenStep] = {}
        self._sequence: dict[str, Step] = {}
        self._settings: dict[tuple[object, ...], tuple[str, environment.Environment]] = {}
        self._keys: set[str] = set()
        self._awaited_ref: str | None = None

    def output(self, step: Step) -> Link:
        """Gives the step's output, after computing whatever it needs."""
        return self.outputs([step])[0]

    def outputs(self, steps: Iterable[Step]) -> list[Link]:
        """Gives the outputs of steps that may run side by side, after computing whatever they need."""
        wanted = list(steps)
        pending = {step.name: step for step in self._outstanding(wanted)}
        self._sequence |= pending
        if self._workers is None:
            for step in pending.values():
                self._take_here(step)
        else:
            self._take_on(self._workers, pending)
        return [self._outputs[step.name] for step in wanted]

    def load(self, step: Step, kind: type[R]) -> R:
        return self.workspace.store.load(self.output(step), kind)

    def cached(self, step: Step) -> Link | None:
        """Gives the step's output if the memo holds it and everything before it. Computes nothing."""
        if step.name not in self._cached:
            inputs = {role: self.cached(it) if isinstance(it, Step) else it for role, it in step.inputs.items()}
            known = {role: link for role, link in inputs.items() if link is not None}
            self._cached[step.name] = self._recall(self._task(step, known)) if known == inputs else None
        return self._outputs.get(step.name) or self._cached[step.name]

    def expect(self, steps: Iterable[Step]) -> None:
        """Announce what is to come, so that time left can be shown and unfit workers refused before any of it.

        `steps` lists each after its inputs.
        """
        coming = [step for step in steps if self.cached(step) is None]
        self.progress.expect({step.name: step.cost for step in coming})
        if self._workers is not None and coming:
            kinds = {(scope_of(step.operation), step.packages, self._setting(step)[0]): step for step in coming}
            self._workers.admit(self.workspace, [self._task(step, {}) for step in kinds.values()])

    def carry(
        self, step: Step, output: Link, stage: str, code: dict[str, str], setting: environment.Environment
    ) -> None:
        """Takes the output that a step gave under other code or in another environment, so that it is not computed.

        Its inputs must be carried first, as far as they were kept. Nothing of this reaches the memo.
        """
        after = {role: it.name for role, it in _upstream(step).items() if it.name in self._outputs}
        inputs = {role: it.id for role, it in step.inputs.items() if isinstance(it, Link)}
        inputs |= {role: self._outputs[name].id for role, name in after.items()}
        id = link_to(setting).id
        recipe = Recipe(CARRIED, {"stage": stage}, {MODEL: self._model_id} | inputs, code, id, seed=None)
        self._settings[CARRIED, id] = (id, setting)
        self._sequence[step.name] = step
        self._outputs[step.name] = self._cached[step.name] = output
        self._taken[step.name] = TakenStep(step.name, recipe.key, recipe, after, output.id, reused=True, seconds=0.0)
        log.info("step %s: carried over from the %s stage", step.name, stage)

    def keep_until(self, ref: str) -> None:
        """Keeps every step of this run in the memo, whatever its limit, until the ref exists: resuming needs them."""
        if self._memoize:
            self._awaited_ref = ref
            self.workspace.store.memo.pin(self._keys, ref)

    def trace(self) -> Trace:
        """Lists the steps in the order that one process takes, however the steps really ran."""
        steps = [self._taken[name] for name in self._sequence if name in self._taken]
        used = {step.recipe.environment for step in steps}
        return Trace(steps=steps, environments={id: it for id, it in self._settings.values() if id in used})

    def _outstanding(self, steps: list[Step]) -> Iterator[Step]:
        """Yields the steps still to take, each after its inputs. It does not recurse, since a chain can be long."""
        stack, listed = [it for it in reversed(steps) if it.name not in self._outputs], set[str]()
        while stack:
            waiting = [
                it for it in _upstream(stack[-1]).values() if it.name not in self._outputs and it.name not in listed
            ]
            if waiting:
                stack += reversed(waiting)
            elif (ready := stack.pop()).name not in self._outputs and ready.name not in listed:
                listed.add(ready.name)
                yield ready

    def _take_here(self, step: Step) -> None:
        if task := self._unless_recalled(step):
            self.progress.update(step.name, 0.0)
            started = time.perf_counter()
            output = run_task(task, self.workspace, partial(self.progress.update, step.name))
            self._record(step, task, output, time.perf_counter() - started)

    def _take_on(self, workers: Workers, pending: Mapping[str, Step]) -> None:
        sorter = TopologicalSorter(
            {name: [it.name for it in _upstream(step).values() if it.name in pending] for name, step in pending.items()}
        )
        sorter.prepare()
        while sorter.is_active():
            ready = {name: self._unless_recalled(pending[name]) for name in sorter.get_ready()}
            workers.submit(self.workspace, [task for task in ready.values() if task])
            if recalled := [name for name, task in ready.items() if task is None]:
                sorter.done(*recalled)
                continue
            task, output, seconds = workers.next_done()
            self._record(pending[task.name], task, output, seconds)
            self.progress.update(task.name, 0.0)
            sorter.done(task.name)

    def _unless_recalled(self, step: Step) -> Task | None:
        inputs = {role: self._outputs[it.name] if isinstance(it, Step) else it for role, it in step.inputs.items()}
        task = self._task(step, inputs)
        if (output := self._recall(task)) is None:
            log.info("step %s: %s, key %s", step.name, "miss" if self._memoize else "not memoized", task.key)
            log.debug("step %s: %s", step.name, task.recipe)
            return task
        log.info("step %s: hit, key %s", step.name, task.key)
        self._record(step, task, output, seconds=None)
        return None

    def _record(self, step: Step, task: Task, output: Link, seconds: float | None) -> None:
        self.progress.finish(step.name, computed=seconds is not None)
        if seconds is not None:
            log.info("step %s: computed %s in %.3f s", step.name, output.id, seconds)
        after = {role: earlier.name for role, earlier in _upstream(step).items()}
        self._outputs[step.name] = output
        self._taken[step.name] = TakenStep(
            step.name, task.recipe.key, task.recipe, after, output.id, seconds is None, round(seconds or 0, 4)
        )

    def _recall(self, task: Task) -> Link | None:
        if not self._memoize:
            return None
        memo = self.workspace.store.memo
        if self._awaited_ref and task.key not in self._keys:
            memo.pin([task.key], self._awaited_ref)
        self._keys.add(task.key)
        return memo.get(task.key)

    def _task(self, step: Step, inputs: Mapping[str, Link]) -> Task:
        setting_id, setting = self._setting(step)
        model = {MODEL: self._model_id} if setting.has_model else {}
        recipe = Recipe(
            operation=step.operation,
            parameters=msgspec.to_builtins(step.parameters),
            inputs=model | {role: link.id for role, link in inputs.items()},
            code=code_ids(scope_of(step.operation), self._packages(step)),
            environment=setting_id,
            seed=step_seed(self._seed, step.name) if step.seeded else None,
        )
        kind = type(step.parameters)
        return Task(
            name=step.name,
            key=_memo_key(recipe),
            recipe=recipe,
            parameters_type=f"{kind.__module__}:{kind.__qualname__}",
            inputs=dict(inputs),
            environment=setting,
            memoize=self._memoize,
        )

    def _setting(self, step: Step) -> tuple[str, environment.Environment]:
        mode, placement = (step.mode, step.placement) if self._has_model(step) else (None, None)
        asked = (mode, step.threads, placement, self._packages(step), step.libraries)
        if asked not in self._settings:
            libraries = step.libraries + declared_libraries(self._packages(step))
            described = environment.describe(mode, step.threads, placement, libraries)
            self._settings[asked] = (link_to(described).id, described)
        return self._settings[asked]

    def _has_model(self, step: Step) -> bool:
        return step.needs_model and self.workspace.has_model

    def _packages(self, step: Step) -> tuple[str, ...]:
        return (self.workspace.pinned.packages if self._has_model(step) else ()) + step.packages

    @cached_property
    def _model_id(self) -> str:
        return link_to(self.workspace.pinned.pin).id


def step_seed(seed: int, name: str) -> int:
    """Derives a seed of 48 bits, which any reader of JSON keeps exactly."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:6], "big")


def _memo_key(recipe: Recipe) -> str:
    """Adds the state of any file that a plugin's parameters could name, since a step from the memo is not watched."""
    files = stamp(recipe.parameters) if is_plugins(recipe.operation) else None
    return hashlib.sha256(f"{recipe.key}/{files}".encode()).hexdigest() if files else recipe.key


def _upstream(step: Step) -> dict[str, Step]:
    return {role: it for role, it in step.inputs.items() if isinstance(it, Step)}
