"""A step of a run, and what its operation is handed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

import msgspec

from eve_runner.errors import EveError
from eve_runner.graph.trace import MODEL
from eve_runner.hardware.placement import Placement
from eve_runner.spec.tables import Mode
from eve_store import Link, Record, Store, Transaction

if TYPE_CHECKING:
    from eve_runner.engine.model import Model
    from eve_runner.graph.workspace import Workspace

R = TypeVar("R", bound=Record)


class NoParameters(msgspec.Struct, frozen=True):
    pass


@dataclass(frozen=True, eq=False)
class Step:
    """A pure computation: its output depends on what its key covers and on nothing else."""

    name: str
    operation: str
    """`module:function`, imported only when the step is computed. It takes a Job and the parameters, and returns a
    Record."""
    parameters: msgspec.Struct = field(default_factory=NoParameters)
    inputs: Mapping[str, Step | Link] = field(default_factory=dict)
    needs_model: bool = True
    """If false, or if the workspace has no model, the key holds no model, mode or placement, and the job has none."""
    mode: Mode = "planned-fused"
    threads: int = 0
    placement: Placement = field(default_factory=Placement)
    packages: tuple[str, ...] = ()
    """The plugin packages whose code it runs."""
    libraries: tuple[str, ...] = ()
    """Distributions whose versions are in its key, besides those that the plugins in its `packages` declare."""
    seeded: bool = False
    cost: float = 0.0
    """Roughly its floating-point operations, for the estimate of the time left."""

    def __post_init__(self) -> None:
        if not isinstance(self.operation, str):
            raise EveError(
                f'step {self.name}: its operation must be the text "module:function", not {self.operation!r}'
            )
        if not isinstance(self.parameters, msgspec.Struct):
            raise EveError(f"step {self.name}: its parameters must be a Table, not a {type(self.parameters).__name__}")
        for role, it in self.inputs.items():
            if not isinstance(it, Step | Link):
                raise EveError(f"step {self.name}: its input {role!r} is a {type(it).__name__}, not a Step or a Link")
        if MODEL in self.inputs:
            raise EveError(f"step {self.name}: no input can be named {MODEL!r}, which in a key is the pinned model")


@dataclass(frozen=True)
class Job:
    """One step being computed."""

    workspace: Workspace
    tx: Transaction
    inputs: Mapping[str, Link]
    mode: Mode
    placement: Placement
    seed: int | None
    report: Callable[[float], None]
    """Takes the share of the step that is done."""

    @property
    def store(self) -> Store:
        return self.workspace.store

    @property
    def model(self) -> Model:
        return self.workspace.model(self.mode, self.placement)

    def load(self, name: str, kind: type[R]) -> R:
        return self.store.load(self.inputs[name], kind)
