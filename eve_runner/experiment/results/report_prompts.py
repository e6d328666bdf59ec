"""A prompt with its selected tokens marked, in a way that keeps any script legible."""

import unicodedata
from collections.abc import Collection
from itertools import groupby
from typing import Literal

import regex

from eve_runner.experiment.records.stored import Prompt
from eve_runner.runs.document import Mark, Passage

MOST = 1500  # characters; beyond it, long unmarked stretches lose their middles
ORDER: tuple[Mark, ...] = ("plain", "read", "edited")


def passage(prompt: Prompt, interventions: Collection[str], generated: str = "") -> Passage:
    """A token may hold part of a character, or a letter without its vowel. Marks cover whole graphemes."""
    tokens = prompt.tokens
    grades = bytearray(len(tokens.text.encode()))
    for id, selection in sorted(prompt.selections.items(), key=lambda item: item[0] in interventions):
        # Marking every token would hide what the other selections chose.
        if id in interventions or len(selection.positions) < max(2, len(tokens.ids)):
            for start, end in (tokens.offsets[at] for at in selection.positions if at < len(tokens.ids)):
                grades[start:end] = bytes([ORDER.index("edited" if id in interventions else "read")]) * (end - start)
    marked, at = [], 0
    for grapheme in regex.findall(r"\X", tokens.text):
        size = len(grapheme.encode())
        marked.append((grapheme, ORDER[max(grades[at : at + size])]))
        at += size
    stretches = [("".join(text for text, _ in run), mark) for mark, run in groupby(marked, lambda pair: pair[1])]
    if len(tokens.text) > MOST:
        stretches = [(_shortened(text), mark) for text, mark in stretches]
    if generated:
        stretches.append((_shortened(generated.replace("\n", "↵")), "generated"))
    first, last = prompt.message or (0, len(grades))
    return Passage(prompt.id, direction(tokens.text.encode()[first:last].decode()), stretches)


def selected_text(prompt: Prompt, positions: list[int]) -> str:
    """A selection is one run of tokens, so their bytes are decoded together and a split character comes out whole."""
    tokens = prompt.tokens
    if positions[-1] >= len(tokens.ids):
        return "(generated)"
    data = tokens.text.encode()[tokens.offsets[positions[0]][0] : max(tokens.offsets[at][1] for at in positions)]
    text = data.decode(errors="backslashreplace") or tokens.pieces[positions[0]]
    return text if len(text) <= 40 else f"({len(positions):,} tokens)"


def direction(text: str) -> Literal["ltr", "rtl"]:
    """That of the first letter that has one, as Unicode's algorithm takes it."""
    first = next((it for it in map(unicodedata.bidirectional, text) if it in ("L", "R", "AL")), "L")
    return "ltr" if first == "L" else "rtl"


def _shortened(text: str) -> str:
    return text if len(text) <= 600 else f"{text[:250]} [… {len(text) - 500:,} characters …] {text[-250:]}"
