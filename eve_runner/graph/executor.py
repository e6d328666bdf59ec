"""Computing steps through the memo, and keeping the trace of what was done."""

import hashlib
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pkgutil import resolve_name
from typing import TypeVar

import msgspec

from eve_plugins.errors import PluginError
from eve_runner.errors import EveError
from eve_runner.graph import environment
from eve_runner.graph.code import code_ids
from eve_runner.graph.progress import Progress
from eve_runner.graph.step import Job, Step
from eve_runner.graph.trace import Recipe, TakenStep, Trace
from eve_runner.graph.workspace import Workspace
from eve_store import Link, Record, link_to

R = TypeVar("R", bound=Record)


class Executor:
    """Runs the steps of one run, each at most once. With `memoize` off it neither reads nor writes the memo."""

    def __init__(self, workspace: Workspace, seed: int, progress: Progress, memoize: bool = True) -> None:
        self.workspace = workspace
        self.progress = progress
        self._seed = seed
        self._memoize = memoize
        self._outputs: dict[str, Link] = {}
        self._cached: dict[str, Link | None] = {}
        self._taken: list[TakenStep] = []
        self._environments: dict[str, environment.Environment] = {}

    def output(self, step: Step) -> Link:
        """The step's output, after computing whatever it needs."""
        stack = [step]  # no recursion: a chain of epochs or blocks can be long
        while stack:
            waiting = [it for it in _upstream(stack[-1]).values() if it.name not in self._outputs]
            if waiting:
                stack += reversed(waiting)
            elif (ready := stack.pop()).name not in self._outputs:
                self._outputs[ready.name] = self._take(ready)
        return self._outputs[step.name]

    def outputs(self, steps: Iterable[Step]) -> list[Link]:
        """As `output`, for steps that may run side by side."""
        return [self.output(step) for step in steps]

    def load(self, step: Step, kind: type[R]) -> R:
        return self.workspace.store.load(self.output(step), kind)

    def cached(self, step: Step) -> Link | None:
        """The step's output if the memo holds it and everything before it. Computes nothing."""
        if step.name not in self._cached:
            inputs = {role: self.cached(it) if isinstance(it, Step) else it for role, it in step.inputs.items()}
            known = {role: link for role, link in inputs.items() if link is not None}
            self._cached[step.name] = self._recall(self._recipe(step, known)) if known == inputs else None
        return self._outputs.get(step.name) or self._cached[step.name]

    def expect(self, steps: Iterable[Step]) -> None:
        """Tell the progress display what is to come. `steps` lists each after its inputs."""
        self.progress.expect({step.name: step.cost for step in steps if self.cached(step) is None})

    def trace(self) -> Trace:
        return Trace(steps=list(self._taken), environments=dict(self._environments))

    def _take(self, step: Step) -> Link:
        started = time.perf_counter()
        inputs = {role: self._outputs[it.name] if isinstance(it, Step) else it for role, it in step.inputs.items()}
        recipe = self._recipe(step, inputs)
        recalled = self._recall(recipe)
        output = recalled or self._compute(step, inputs, recipe)
        self.progress.finish(step.name, computed=recalled is None)
        self._environments[recipe.environment] = environment.describe(step.mode, step.threads)
        after = {role: earlier.name for role, earlier in _upstream(step).items()}
        seconds = round(time.perf_counter() - started, 4)
        self._taken.append(TakenStep(step.name, recipe.key, recipe, after, output.id, recalled is not None, seconds))
        return output

    def _recall(self, recipe: Recipe) -> Link | None:
        return self.workspace.store.memo.get(recipe.key) if self._memoize else None

    def _compute(self, step: Step, inputs: Mapping[str, Link], recipe: Recipe) -> Link:
        self.progress.update(step.name, 0.0)
        operation: Callable[[Job, msgspec.Struct], Record] = resolve_name(step.operation)
        threads = environment.thread_count(step.threads)
        with environment.numeric_settings(threads), self.workspace.store.transaction() as tx:
            job = Job(self.workspace, tx, inputs, step.mode, recipe.seed, partial(self.progress.update, step.name))
            try:
                output = tx.put_record(operation(job, step.parameters))
            except PluginError as error:
                raise EveError(f"step {step.name}: {error}") from error
            if self._memoize:
                tx.remember(recipe.key, output)
        return output

    def _recipe(self, step: Step, inputs: Mapping[str, Link]) -> Recipe:
        # Any step may ask its job for the model, so the model and its table are in every key.
        pinned = self.workspace.pinned
        return Recipe(
            operation=step.operation,
            parameters=msgspec.to_builtins(step.parameters),
            inputs={"model": link_to(pinned.pin).id} | {role: link.id for role, link in inputs.items()},
            code=code_ids(pinned.packages + step.packages),
            environment=link_to(environment.describe(step.mode, step.threads)).id,
            seed=step_seed(self._seed, step.name) if step.seeded else None,
        )


def step_seed(seed: int, name: str) -> int:
    """48 bits, which any reader of JSON keeps exactly."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:6], "big")


def _upstream(step: Step) -> dict[str, Step]:
    return {role: it for role, it in step.inputs.items() if isinstance(it, Step)}
