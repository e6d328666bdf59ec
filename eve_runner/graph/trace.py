"""The record of the steps that a run took."""

import hashlib
from typing import Any

import msgspec

from eve_runner.hardware.environment import Environment
from eve_store import Record, canonical, link_to


class Recipe(msgspec.Struct, frozen=True):
    """Everything that decides a step's output. Objects are named by id alone: bulky ones live only in the memo."""

    operation: str
    parameters: dict[str, Any]
    inputs: dict[str, str]
    code: dict[str, str]
    environment: str
    seed: int | None

    @property
    def key(self) -> str:
        return hashlib.sha256(canonical(self)).hexdigest()


class TakenStep(msgspec.Struct, frozen=True):
    name: str
    key: str
    recipe: Recipe
    after: dict[str, str]
    """The step that made each input, where a step did."""
    output: str
    reused: bool
    seconds: float


class Trace(Record, tag="eve.trace.v1", frozen=True):
    """Steps in an order in which each follows its inputs, and the environments that they name, by id."""

    steps: list[TakenStep]
    environments: dict[str, Environment]

    def faults(self) -> list[str]:
        """What is inconsistent in the trace; nothing, if it is sound."""
        outputs: dict[str, str] = {}
        faults = [
            f"environment {id[:12]} has another id" for id, it in self.environments.items() if link_to(it).id != id
        ]
        for step in self.steps:
            if step.recipe.key != step.key:
                faults.append(f"the key of step {step.name} does not recompute")
            if step.recipe.environment not in self.environments:
                faults.append(f"the environment of step {step.name} is not recorded")
            for role, earlier in step.after.items():
                if outputs.get(earlier) != step.recipe.inputs.get(role):
                    faults.append(f"input {role!r} of step {step.name} is not the output of {earlier}")
            outputs[step.name] = step.output
        return faults
