"""Which tokens a selector means, as a pure function that returns its evidence."""

from __future__ import annotations

import re
import unicodedata
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

import msgspec

from eve_runner import terminal
from eve_runner.errors import SpecError
from eve_runner.experiment.records.tokens import Encoder, TextSpan, Tokenized
from eve_runner.experiment.spec import selectors
from eve_runner.experiment.spec.selectors import ByteSpan, MatchedSpan, Selector

if TYPE_CHECKING:
    from tokenizers import Tokenizer

MOST_LISTED = 10


class TokenSelection(msgspec.Struct, frozen=True, omit_defaults=True):
    selector: Selector
    positions: list[int]
    span: TextSpan | None = None
    """The span counts bytes of the model's whole input. Only the two span selectors set this and the rest."""
    occurrences: int | None = None
    touching: list[int] | None = None
    """These tokens touch the span, and `subtokens` keeps some of them."""
    coverage: Literal["exact", "enclosing", "partial"] | None = None
    extra_bytes: TextSpan | None = None
    """The selected tokens reach this far past the span on each side."""
    round_trip: Literal["exact", "partial"] | None = None


def select(field: str, selector: Selector, tokens: Tokenized, message: TextSpan | None = None) -> TokenSelection:
    """Spans are looked for within `message`: the user's own text, where a chat template surrounds it."""
    count = len(tokens.ids)
    match selector:
        case selectors.PromptFinal():
            return TokenSelection(selector, [count - 1])
        case selectors.AllTokens():
            return TokenSelection(selector, list(range(count)))
        case selectors.GeneratedStep(step):
            return TokenSelection(selector, [count + step - 1])
        case selectors.AbsoluteToken(index):
            return TokenSelection(selector, [_within(f"{field}.index", index, count)])
        case selectors.RelativeToken(offset):
            return TokenSelection(selector, [count - 1 - _within(f"{field}.offset_from_end", offset, count)])
    data = tokens.text.encode()
    first, last = message or (0, len(data))
    if isinstance(selector, MatchedSpan):
        (start, end), occurrences = _match(field, selector, data[first:last].decode())
    else:
        start, end, occurrences = selector.start, selector.end, None
        if end > last - first:
            raise SpecError(f"{field}.end", f"{end} is past the end of the text, which has {last - first} bytes")
    return _cover(field, selector, tokens, (first + start, first + end), occurrences)


def _within(field: str, index: int, count: int) -> int:
    if index >= count:
        raise SpecError(field, f"{index} is out of range: the prompt has {count} tokens")
    return index


def _match(field: str, selector: MatchedSpan, text: str) -> tuple[TextSpan, int]:
    spans = _occurrences(selector.text, text, selector.normalization == "nfc")
    if not spans:
        hint = '; it does with normalization = "nfc"' if _occurrences(selector.text, text, nfc=True) else ""
        raise SpecError(f"{field}.text", f"{selector.text!r} does not occur in the prompt{hint}")
    if selector.occurrence is None and len(spans) > 1:
        choices = ", ".join(f"{number} (bytes {it[0]}:{it[1]})" for number, it in enumerate(spans[:MOST_LISTED]))
        raise SpecError(f"{field}.occurrence", f"{selector.text!r} occurs {len(spans)} times; choose from: {choices}")
    if (selector.occurrence or 0) >= len(spans):
        problem = f"{selector.occurrence} is out of range: the occurrences are 0 to {len(spans) - 1}"
        raise SpecError(f"{field}.occurrence", problem)
    return spans[selector.occurrence or 0], len(spans)


def _occurrences(needle: str, text: str, nfc: bool) -> list[TextSpan]:
    """Find the matches, in bytes of `text` as it is written."""
    if not nfc:
        return [found.span() for found in re.finditer(re.escape(needle.encode()), text.encode())]
    clusters: list[str] = []
    for character in text:
        if clusters and (
            unicodedata.combining(character) or len(_nfc(clusters[-1] + character)) == len(_nfc(clusters[-1]))
        ):
            clusters[-1] += character
        else:
            clusters.append(character)
    bounds = [0, *accumulate(len(cluster.encode()) for cluster in clusters)]
    owners = [number for number, cluster in enumerate(clusters) for _ in _nfc(cluster)]
    matches = re.finditer(re.escape(_nfc(needle)), "".join(map(_nfc, clusters)))
    return [(bounds[owners[found.start()]], bounds[owners[found.end() - 1] + 1]) for found in matches]


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _cover(
    field: str, selector: MatchedSpan | ByteSpan, tokens: Tokenized, span: TextSpan, occurrences: int | None
) -> TokenSelection:
    start, end = span
    touching = [at for at, (low, high) in enumerate(tokens.offsets) if max(low, start) < min(high, end)]
    if not touching:
        raise SpecError(field, f"no token touches bytes {start}:{end}")
    if selector.subtokens is None and len(touching) > 1:
        problem = f"the span is {len(touching)} tokens (positions {touching[0]} to {touching[-1]})"
        raise SpecError(f"{field}.subtokens", f"{problem}; choose from: first, final, all")
    positions = {"first": touching[:1], "final": touching[-1:]}.get(selector.subtokens or "all", touching)
    before, after = start - tokens.offsets[positions[0]][0], tokens.offsets[positions[-1]][1] - end
    data = tokens.text.encode()
    joined = b"".join(data[slice(*tokens.offsets[position])] for position in positions)
    return TokenSelection(
        selector,
        positions,
        span,
        occurrences,
        touching,
        coverage="partial" if min(before, after) < 0 else "enclosing" if before or after else "exact",
        extra_bytes=(max(before, 0), max(after, 0)),
        round_trip="exact" if joined == data[start:end] else "partial",
    )


class DescribedToken(msgspec.Struct, frozen=True):
    position: int
    id: int
    piece: str
    start: int
    end: int
    text: str
    """This shows the token's bytes, with those of a split character escaped."""


class DescribedText(msgspec.Struct, frozen=True):
    count: int
    sha256: str
    tokens: list[DescribedToken]
    selection: TokenSelection | None

    def text(self) -> str:
        chosen = self.selection.positions if self.selection else []
        rows = [
            (it.position, str(it.id), f"{it.start}:{it.end}", "*" if it.position in chosen else "", f'"{it.text}"')
            for it in self.tokens
        ]
        summary = terminal.fields(
            count=self.count,
            sha256=self.sha256,
            occurrences=self.selection and self.selection.occurrences,
            coverage=self.selection and self.selection.coverage,
        )
        return f"{terminal.table(('position', 'id', 'bytes', 'span' if chosen else '', 'text'), rows)}\n\n{summary}"


def describe_text(tokenizer: Tokenizer, text: str, match_span: str | None = None) -> DescribedText:
    """List the tokens that an experiment would give its model, and those of the first occurrence of `match_span`."""
    import numpy as np

    from eve_runner.inputs.tokenizer import token_hash

    require_unicode("text", text)
    if match_span == "":
        raise SpecError("match_span", "is empty")
    tokens = Encoder(tokenizer).tokenize(text)
    selection = None if match_span is None else select("match_span", MatchedSpan(match_span, 0, "all"), tokens)
    rows = zip(tokens.ids, tokens.pieces, tokens.offsets, token_texts(tokens), strict=True)
    described = [DescribedToken(at, id, piece, *span, shown) for at, (id, piece, span, shown) in enumerate(rows)]
    return DescribedText(len(described), token_hash(np.array(tokens.ids)), described, selection)


def token_texts(tokens: Tokenized) -> list[str]:
    """Show each token as its own bytes with what cannot be printed escaped, or as the piece of an added token."""
    data = tokens.text.encode()
    texts = (data[start:end].decode(errors="backslashreplace") for start, end in tokens.offsets)
    return [printable(text) or piece for text, piece in zip(texts, tokens.pieces, strict=True)]


def printable(text: str) -> str:
    return "".join(it if it.isprintable() else it.encode("unicode_escape").decode() for it in text)


def require_unicode(field: str, text: str) -> None:
    if re.search("[\ud800-\udfff]", text):
        raise SpecError(field, "is not valid Unicode: it holds bytes that are not UTF-8")
