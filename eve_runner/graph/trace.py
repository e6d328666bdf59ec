"""The record of the steps that a run took."""

import hashlib
from typing import Any

import msgspec

from eve_runner.hardware.environment import Environment
from eve_store import Record, canonical, link_to

MODEL = "model"  # the role of the pinned model among the inputs of a step that has one
CARRIED = "carried"
"""The operation of a step whose output was taken from a journal after the run had moved to other code or hardware."""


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

    @property
    def is_carried(self) -> bool:
        """Its recipe then has the code and environment that its stage ran under, and the inputs that were kept."""
        return self.recipe.operation == CARRIED


class Trace(Record, tag="eve.trace.v1", frozen=True):
    """Steps in an order in which each follows its inputs, and the environments that they name, by id."""

    steps: list[TakenStep]
    environments: dict[str, Environment]

    @property
    def model_environments(self) -> list[Environment]:
        """Lists the environments of the steps that had a model. Each has a mode, a placement and kernels."""
        return [it for it in self.environments.values() if it.has_model]

    def faults(self) -> list[str]:
        """Lists what is inconsistent in the trace: nothing, if it is sound."""
        outputs: dict[str, str] = {}
        faults = [
            f"environment {id[:12]} has another id" for id, it in self.environments.items() if link_to(it).id != id
        ]
        for step in self.steps:
            if step.recipe.key != step.key:
                faults.append(f"the key of step {step.name} does not recompute")
            if step.recipe.environment not in self.environments:
                faults.append(f"the environment of step {step.name} is not recorded")
            elif self.environments[step.recipe.environment].has_model != (MODEL in step.recipe.inputs):
                faults.append(f"step {step.name} names a model without a route for it, or a route without a model")
            for role, earlier in step.after.items():
                if outputs.get(earlier) != step.recipe.inputs.get(role):
                    faults.append(f"input {role!r} of step {step.name} is not the output of {earlier}")
            outputs[step.name] = step.output
        return faults
