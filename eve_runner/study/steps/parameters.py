"""The parameters of a study's steps: the part of the protocol that each depends on, and no more."""

import msgspec

from eve_runner.study.records.protocol import Method


class Parameters(msgspec.Struct, frozen=True, kw_only=True):
    pass


class SampleParameters(Parameters, frozen=True, kw_only=True):
    contexts: int
    context: int


class ProjectionParameters(Parameters, frozen=True, kw_only=True):
    projections: list[str]


class TargetParameters(Parameters, frozen=True, kw_only=True):
    top: int


class StatisticsParameters(Parameters, frozen=True, kw_only=True):
    projections: list[str]
    contexts: int
    """The first so many, or so many at even intervals `among` the first."""
    among: int | None = None


class MethodParameters(Parameters, frozen=True, kw_only=True):
    """A step that hands a family its options."""

    method: Method
    unpinned: str | msgspec.UnsetType = msgspec.UNSET
    """The stamp of any files that plain strings among the options happen to name."""


class QuantizeParameters(MethodParameters, frozen=True, kw_only=True):
    projection: str


class FamilyParameters(MethodParameters, frozen=True, kw_only=True):
    """A family, on some projections."""

    projections: list[str]


class BlockFitParameters(FamilyParameters, frozen=True, kw_only=True):
    """`projections` holds every target, and `part` says which of them this step encodes."""

    part: str
    contexts: int
    budget: int | None


class TrainParameters(FamilyParameters, frozen=True, kw_only=True):
    contexts: int
    batch_contexts: int
    learning_rate: float
    gradients: str


class ReplicationParameters(Parameters, frozen=True, kw_only=True):
    replication: str
    """Keeps the step's key to one replication, which therefore computes it afresh and can still resume."""


class ReplayParameters(ReplicationParameters, frozen=True, kw_only=True):
    candidates: list[str]
    contexts: tuple[int, int]
    """The first, and the one after the last."""
