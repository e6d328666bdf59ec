"""How far a figure may be from its second measurement. That is for the reader to say, and never for the author."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from eve_runner.spec.reading import convert
from eve_runner.spec.tables import Share, Table


class ReaderTolerances(Table, frozen=True, kw_only=True):
    audit: Share = 1e-4
    """For the same weights on the same tokens: in nats for a loss, and otherwise as a share of the tensor's scale."""
    kl: Share = 0.1
    """This and the rest are for a candidate that was fitted again and came out with other weights."""
    nll: Share = 0.1
    """Of the excess over the teacher's NLL."""
    bytes: Share = 0.005
    scatter: Annotated[float, Meta(ge=1)] = 3
    """How many times its tolerance a loss may be off, where the scatter of its contexts explains that."""


def read_tolerances(given: Mapping[str, Any]) -> ReaderTolerances:
    return convert(dict(given), ReaderTolerances, "tolerance")[0]
