"""Lining up the pairs of a patching sweep, or refusing them."""

from collections.abc import Mapping
from typing import Protocol

from msgspec.structs import replace

from eve_plugins.sites.architecture import Dimensions
from eve_runner.errors import SpecError
from eve_runner.experiment.records.stored import AlignedPair, Pairs, Prompt
from eve_runner.experiment.resolve.prompts import select_in
from eve_runner.experiment.spec.analyses import Pair, Patching
from eve_runner.experiment.spec.selectors import MatchedSpan, indices

PAIRS_A_STEP = 8


class Vocabulary(Protocol):
    """Settling a spec asks this of its model, which is a `PinnedSubject` or what a run recorded of one."""

    dimensions: Dimensions

    def token(self, field: str, token: int | str) -> int: ...

    def contrast(self, field: str, target: int | str, foil: int | str) -> tuple[int, int]: ...


def align(table: Patching, subject: Vocabulary, prompts: Mapping[str, Prompt]) -> tuple[Patching, list[Pairs]]:
    """Return the table with its axes as lists and its pairs taken out, and those pairs in groups."""
    pairs = table.fields
    lengths = {field: len(prompts[pair.clean].tokens.ids) for field, pair in pairs.items()}
    first = next(iter(lengths.values()))
    for field, length in lengths.items():
        if table.positions == "all" and length != first:
            problem = f"has {length} tokens and the first pair {first}, so their positions do not line up"
            raise SpecError(field, f"{problem}; name the positions, and give each pair its `spans`")
    positions: list[int | str] = list(range(first) if table.positions == "all" else table.positions)
    aligned = [_align(field, pair, positions, subject, prompts) for field, pair in pairs.items()]
    terms = replace(
        table,
        **dict.fromkeys(("clean", "corrupted", "target", "foil")),
        spans={},
        pairs=[],
        layers=indices("patching.layers", table.layers, subject.dimensions.layers),
        heads=indices("patching.heads", table.heads, subject.dimensions.heads, "head"),
        positions=positions,
    )
    return terms, [Pairs(aligned[at : at + PAIRS_A_STEP]) for at in range(0, len(aligned), PAIRS_A_STEP)]


def _align(
    field: str, pair: Pair, positions: list[int | str], subject: Vocabulary, prompts: Mapping[str, Prompt]
) -> AlignedPair:
    clean, corrupted = prompts[pair.clean], prompts[pair.corrupted or pair.clean]
    count = len(clean.tokens.ids)
    if len(corrupted.tokens.ids) != count:
        problem = f"{corrupted.id} has {len(corrupted.tokens.ids)} tokens and {clean.id} has {count}"
        raise SpecError(f"{field}.corrupted", f"{problem}, so they do not line up; `eve tokenize` shows the tokens")
    named = {"end": [count - 1], "every": list(range(count))}
    for name, span in pair.spans.items():
        selector = MatchedSpan(span, subtokens="all") if isinstance(span, str) else span
        named[name] = select_in(f"{field}.spans.{name}", selector, clean).positions
    for index, position in enumerate(positions):
        if isinstance(position, int) and position >= count:
            raise SpecError(
                f"patching.positions[{index}]", f"{position} is out of range: {clean.id} has {count} tokens"
            )
    return AlignedPair(
        clean.id,
        corrupted.id,
        clean.tokens.ids,
        corrupted.tokens.ids,
        *subject.contrast(field, pair.target, pair.foil),
        [[position] if isinstance(position, int) else named[position] for position in positions],
    )
