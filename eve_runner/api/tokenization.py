"""Showing how a model's tokenizer cuts a text or a corpus. Fetches no weights."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from eve_runner import terminal
from eve_runner.errors import EveError
from eve_runner.inputs import corpus
from eve_runner.inputs.hub import snapshot
from eve_runner.inputs.tokenizer import TOKENIZER_FILES, load_tokenizer, token_hash

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from eve_runner.runs.outcomes import Printable


class TokenWindow(msgspec.Struct, frozen=True):
    start: int
    count: int
    sha256: str
    """The hash of the ids as little-endian int64: the value for a spec's `expected_sha256`."""

    def text(self) -> str:
        return terminal.fields(start=self.start, count=self.count, sha256=self.sha256)


def tokenize_data(
    model: str, data: str | PathLike[str], *, start: int = 0, tokens: int | None = None, column: str = "text"
) -> TokenWindow:
    """Describe a window of a corpus as a study reads it; without `tokens`, all from `start` on."""
    whole = corpus.read_file("--data", Path(data), column).text
    ids = corpus.tokenize(_tokenizer(model), whole, None if tokens is None else start + tokens)
    ids = corpus.window("--data", ids, start, max(0, len(ids) - start) if tokens is None else tokens)
    return TokenWindow(start, len(ids), token_hash(ids))


def tokenize_text(model: str, text: str, *, match_span: str | None = None) -> Printable:
    """Describe a prompt as an experiment reads it, with byte offsets, and the tokens that touch `match_span`."""
    from eve_runner.experiment.records.selection import describe_text

    return describe_text(_tokenizer(model), text, match_span)


def _tokenizer(model: str) -> Tokenizer:
    """`model` is a path if one exists, and otherwise a Hub id."""
    path = Path(model)
    if not path.exists():
        if path.is_absolute() or model.startswith("."):
            raise EveError(f"the model {model} does not exist")
        path = snapshot("--model", model, None, ("config.json", *TOKENIZER_FILES))
    return load_tokenizer("--model", path)
