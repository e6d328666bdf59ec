"""The parameters of a study's steps: the part of the protocol that each depends on, and no more."""

import msgspec

from eve_runner.study.records.protocol import Method


class Parameters(msgspec.Struct, frozen=True, kw_only=True):
    pass


class Sampling(Parameters, frozen=True, kw_only=True):
    contexts: int
    context: int


class Listing(Parameters, frozen=True, kw_only=True):
    projections: list[str]


class Teaching(Parameters, frozen=True, kw_only=True):
    top: int


class Collecting(Parameters, frozen=True, kw_only=True):
    projections: list[str]
    contexts: int
    """The first so many, or so many at even intervals `among` the first."""
    among: int | None = None


class Using(Parameters, frozen=True, kw_only=True):
    """A step that hands a family its options."""

    method: Method
    unpinned: str | msgspec.UnsetType = msgspec.UNSET
    """The stamp of any files that plain strings among the options happen to name."""


class Quantizing(Using, frozen=True, kw_only=True):
    projection: str


class Applying(Using, frozen=True, kw_only=True):
    """A family, on some projections."""

    projections: list[str]


class Fitting(Applying, frozen=True, kw_only=True):
    """`projections` holds every target, and `part` says which of them this step encodes."""

    part: str
    contexts: int
    budget: int | None


class Training(Applying, frozen=True, kw_only=True):
    contexts: int
    batch_contexts: int
    learning_rate: float
    gradients: str


class Once(Parameters, frozen=True, kw_only=True):
    replication: str
    """Keeps the step's key to one replication, which therefore computes it afresh and can still resume."""


class Replaying(Once, frozen=True, kw_only=True):
    candidates: list[str]
    contexts: tuple[int, int]
    """The first, and the one after the last."""
