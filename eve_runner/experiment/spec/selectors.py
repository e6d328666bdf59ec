"""How a spec names layers, heads and tokens."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from eve_runner.errors import SpecError
from eve_runner.spec.tables import Count, Positive, Table

Text: TypeAlias = Annotated[str, Meta(min_length=1)]


class Range(Table, frozen=True, kw_only=True):
    start: Count
    end: Count
    step: Positive = 1


Indices: TypeAlias = Literal["all"] | Annotated[list[Count], Meta(min_length=1)] | Range
"""Layers or heads, counted from zero."""


def indices(field: str, selector: Indices, count: int, noun: str = "layer") -> list[int]:
    """List the selected indices, sorted and without repeats."""
    if selector == "all":
        return list(range(count))
    check_range(field, selector)
    chosen = (
        range(selector.start, selector.end, selector.step) if isinstance(selector, Range) else sorted(set(selector))
    )
    if chosen[-1] >= count:
        raise SpecError(field, f"{noun} {chosen[-1]} is out of range: the model has {noun}s 0 to {count - 1}")
    return list(chosen)


def check_range(field: str, selector: Indices | None) -> None:
    if isinstance(selector, Range) and selector.start >= selector.end:
        raise SpecError(field, f"the range is empty: `end` is exclusive, and must be above `start` ({selector.start})")


class Kind(Table, frozen=True, kw_only=True, tag_field="kind"):
    """This is the base of the tables that a `kind` tells apart."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


Subtokens: TypeAlias = Literal["first", "final", "all"]


class PromptFinal(Kind, tag="prompt-final", frozen=True):
    pass


class AbsoluteToken(Kind, tag="absolute-token", frozen=True):
    index: Count


class RelativeToken(Kind, tag="relative-token", frozen=True):
    offset_from_end: Count


class GeneratedStep(Kind, tag="generated-step", frozen=True):
    step: Positive


class MatchedSpan(Kind, tag="matched-span", frozen=True):
    text: Text
    occurrence: Count | None = None
    subtokens: Subtokens | None = None
    normalization: Literal["none", "nfc"] = "none"


class ByteSpan(Kind, tag="byte-span", frozen=True):
    start: Count
    end: Count
    subtokens: Subtokens | None = None


class AllTokens(Kind, tag="all-tokens", frozen=True):
    generated: bool = False
    """This adds every token that is generated, however many there are. Only an intervention may set it."""


Selector: TypeAlias = PromptFinal | AbsoluteToken | RelativeToken | GeneratedStep | MatchedSpan | ByteSpan | AllTokens
