"""The one way that Eve loads a tokenizer, and the hash of a run of tokens."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

from eve_plugins import Array
from eve_runner.errors import SpecError
from eve_runner.inputs.hub import explained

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


def load_tokenizer(field: str, path: Path) -> Tokenizer:
    """Load a tokenizer.json, or the tokenizer in a model's folder. It never truncates or pads."""
    from tokenizers import Tokenizer

    file = path / "tokenizer.json" if path.is_dir() else path
    with explained(field, str(path)):
        if file.is_file():
            tokenizer = Tokenizer.from_file(str(file))
        elif any((path / name).is_file() for name in OLDER_FORMS):
            from transformers import AutoTokenizer

            tokenizer = AutoTokenizer.from_pretrained(path).backend_tokenizer
        else:
            raise SpecError(field, f"{path} holds no tokenizer: it needs tokenizer.json, {' or '.join(OLDER_FORMS)}")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def token_hash(tokens: Array) -> str:
    """SHA-256 of the ids as contiguous little-endian int64."""
    return hashlib.sha256(tokens.astype("<i8").tobytes()).hexdigest()
