"""The question that a study asks, with nothing in it of names, places or machines."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from eve_plugins import Statistic, installed
from eve_plugins.unpinned import watched
from eve_runner.engine.projection import Projection
from eve_runner.inputs.model import ModelPin
from eve_runner.study.spec.tables import RoleTable, Tolerances
from eve_store import Record

TOP = 32


class WindowTerms(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    start: int
    contexts: int
    context: int
    sha256: str | None
    """Of the tokens. None for sampled text, which the model and the seed decide."""

    @property
    def tokens(self) -> int:
        return self.contexts * self.context


class CalibrationTerms(WindowTerms, frozen=True, kw_only=True):
    development_contexts: int
    base_fit: Literal["train", "all"]

    @property
    def train_contexts(self) -> int:
        return self.contexts - self.development_contexts

    @property
    def base_contexts(self) -> int:
        return self.contexts if self.base_fit == "all" else self.train_contexts


class FreshTerms(WindowTerms, frozen=True, kw_only=True):
    previously_seen: bool
    allow_shared_tokens: int


class Method(msgspec.Struct, frozen=True):
    """A family, as a study uses it."""

    family: str
    wire_version: int
    options: dict[str, Any]
    """A file is there as its size and its SHA-256."""

    def load(self, kind: str) -> tuple[Any, Any]:
        """Gives the installed quantizer or repair, and these options in its own type."""
        family = installed().find(kind, self.family, self.wire_version).value
        return family, msgspec.convert(self.options, family.options)

    def wants(self, kind: str) -> tuple[Statistic, ...]:
        family, options = self.load(kind)
        with watched(family, options):
            return tuple(family.wants(options))


class BaseTerms(msgspec.Struct, frozen=True):
    id: str
    method: Method


class RepairTerms(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    method: Method
    bases: list[str]
    epochs: int
    projection: str
    learning_rate: float
    batch_contexts: int
    retunes: bool = False
    """It rewrites its base's frames, and has none of its own."""

    def covers(self, target: Projection) -> bool:
        return not target.is_table and self.projection in ("all", target.name)


class ToleranceTerms(Tolerances, frozen=True, kw_only=True):
    """A protocol's tolerances, as stored.

    A key that a protocol was written without stays out of it, or the protocol's id would move.
    """

    scatter: Annotated[float, msgspec.Meta(ge=1)] | msgspec.UnsetType = msgspec.UNSET  # type: ignore[assignment]

    @classmethod
    def of(cls, stated: Tolerances, recorded: "ToleranceTerms | None" = None) -> "ToleranceTerms":
        """Takes a spec's tolerances, less the keys that the `recorded` ones lack."""
        values = msgspec.structs.asdict(stated)
        absent = [key for key in values if recorded is not None and getattr(recorded, key) is msgspec.UNSET]
        return cls(**{key: value for key, value in values.items() if key not in absent})

    def filled(self) -> Tolerances:
        """Fills in a spec's default for each absent key."""
        return msgspec.convert(msgspec.to_builtins(self), Tolerances)


class CatalogEntry(NamedTuple):
    """A place in the catalog: a bare base, or a checkpoint of a repair on it."""

    base: str
    repair: str | None = None
    epoch: int | None = None

    @property
    def name(self) -> str:
        return self.base if self.repair is None else f"{self.base}+{self.repair}@{self.epoch}"


class StudyProtocol(Record, tag="eve.study-protocol.v1", frozen=True, kw_only=True):
    seed: int
    model: ModelPin
    calibration: CalibrationTerms
    fresh: list[FreshTerms]
    projections: list[str]
    bases: list[BaseTerms]
    repairs: list[RepairTerms]
    roles: list[RoleTable]
    tolerances: ToleranceTerms

    @property
    def windows(self) -> list[WindowTerms]:
        return [self.calibration, *self.fresh]

    @property
    def targets(self) -> list[Projection]:
        return [Projection.parse(name) for name in self.projections]

    @property
    def blocks(self) -> list[int]:
        return sorted({target.block for target in self.targets if not target.is_table})

    @property
    def target_weights(self) -> int:
        return sum(rows * columns for rows, columns in (self.model.dimensions.shape(it.name) for it in self.targets))

    @property
    def block_weights(self) -> int:
        first = self.blocks[0]
        shapes = (self.model.dimensions.shape(it.name) for it in self.targets if it.block == first)
        return sum(rows * columns for rows, columns in shapes)

    @property
    def top(self) -> int:
        """Counts the teacher's ids that are categories of their own. One id at least is left to the tail."""
        return min(TOP, self.model.dimensions.vocabulary - 1)

    def entries(self) -> Iterator[CatalogEntry]:
        """Lists the candidates.

        The bare bases come first, so that a checkpoint which changes nothing is their alias and not the reverse.
        """
        yield from (CatalogEntry(base.id) for base in self.bases)
        for repair in self.repairs:
            for base in repair.bases:
                yield from (CatalogEntry(base, repair.id, epoch) for epoch in range(repair.epochs + 1))
