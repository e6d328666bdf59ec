"""Loads every tokenizer that Eve uses, and hashes tokens."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from eve_plugins import Array
from eve_runner.errors import SpecError, explained
from eve_runner.inputs.gguf import is_gguf, pretrained

if TYPE_CHECKING:
    from tokenizers import Tokenizer

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "chat_template.jinja",
)
OLDER_FORMS = ("vocab.json", "tokenizer.model")


def tokenizer_file(field: str, path: Path) -> Path:
    """Return the file that holds the vocabulary of a model's folder, or else the given file."""
    for file in [path / name for name in ("tokenizer.json", *OLDER_FORMS)] if path.is_dir() else [path]:
        if file.is_file():
            return file
    raise SpecError(field, f"{path} holds no tokenizer: it needs tokenizer.json, {' or '.join(OLDER_FORMS)}")


def load_tokenizer(field: str, path: Path) -> Tokenizer:
    """Load a tokenizer.json, or the tokenizer of a model's folder or GGUF file. It never truncates or pads."""
    from tokenizers import Tokenizer

    file = tokenizer_file(field, path)
    with explained(field, str(path)):
        if file.name in OLDER_FORMS or is_gguf(file):
            from transformers import AutoTokenizer

            with pretrained(file if is_gguf(file) else file.parent) as arguments:
                tokenizer = AutoTokenizer.from_pretrained(**arguments).backend_tokenizer
        else:
            tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def token_hash(tokens: Array) -> str:
    """Return the SHA-256 of the ids as contiguous little-endian int64."""
    return hashlib.sha256(tokens.astype("<i8").tobytes()).hexdigest()
