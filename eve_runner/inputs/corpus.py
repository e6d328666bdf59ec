"""Reads a corpus as one text, and takes a window of its tokens."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from eve_plugins import Array
from eve_runner.errors import SpecError, explained
from eve_runner.inputs.pins import Source, locate, pin_bytes, pin_file
from eve_runner.inputs.rows import MAX_FILE_BYTES, ROW_READERS, read_rows, reading, require_columns

if TYPE_CHECKING:
    from tokenizers import Tokenizer

ROW_SEPARATOR = "\n\n"
UNREAD_SUFFIXES = (".json", ".tsv", ".arrow", ".xlsx", ".docx", ".pdf", ".gz", ".zip", ".zst")
SETTLED_AFTER = 1024  # a cut in the text changes only the tokens of the word that it splits, far fewer than this


class Corpus(msgspec.Struct, frozen=True):
    text: str
    source: Source

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def read_file(field: str, path: Path, column: str) -> Corpus:
    """Read the `column` of a Parquet, JSONL or CSV file with its rows joined, or the whole of any other file."""
    suffix = path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise SpecError(field, f"{suffix} files are not read; use .parquet, .jsonl, .csv or plain text")
    if suffix in ROW_READERS:
        text = _join(field, [row[column] for row in read_rows(field, path, [column])], column)
    else:
        with reading(field, path):
            text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise SpecError(field, f"{path} holds NUL characters, so it is not UTF-8 text; save it as UTF-8")
    return Corpus(text, Source(path.name, None, {path.name: pin_file(path)}))


def read_dataset(
    field: str, base: Path, name: str, config: str | None, split: str, revision: str | None, column: str
) -> Corpus:
    """Read a split of a Hub dataset, or of a dataset folder. It is pinned by its commit and by its joined text."""
    import datasets
    from huggingface_hub import HfApi

    local = locate(base, name)
    with explained(field, name):
        commit = None if local.is_dir() else revision
        if not local.is_dir() and not re.fullmatch("[0-9a-f]{40}", revision or ""):
            commit = HfApi().dataset_info(name, revision=revision).sha
        # Streaming reads the files themselves; the library's cache would go by their modification times.
        where, options = (
            (str(local), _safe_options(field, local, config, split, column)) if local.is_dir() else (name, {})
        )
        rows = datasets.load_dataset(where, config, split=split, revision=commit, streaming=True, **options)
        values: list[Any] = []
        length = 0
        for batch in rows.iter(batch_size=4096):
            require_columns(field, name, [column], list(batch))
            values += batch[column]
            length += sum(len(value) for value in batch[column] if isinstance(value, str))
            _require_within_limit(field, length)
    text = _join(field, values, column)
    files = {split: pin_bytes(text.encode())}
    return Corpus(text, Source(local.resolve().name if local.is_dir() else name, commit, files))


def tokenize(tokenizer: Tokenizer, text: str, needed: int | None = None) -> Array:
    """Return the text's ids, with no special tokens. With `needed`, it may stop once it has that many."""
    length = len(text) if needed is None else 5 * (needed + SETTLED_AFTER)
    while True:
        (encoding,) = tokenizer.encode_batch_fast([text[:length]], add_special_tokens=False)
        if length >= len(text) or len(encoding) >= (needed or 0) + SETTLED_AFTER:
            return np.array(encoding.ids, np.int64)
        length *= 2


def window(field: str, tokens: Array, start: int, count: int) -> Array:
    if len(tokens) < start + count:
        raise SpecError(field, f"too few tokens: the window {start}:{start + count} ends past the text's {len(tokens)}")
    return tokens[start : start + count]


def _join(field: str, rows: Sequence[Any], column: str) -> str:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, str):
            raise SpecError(field, f"row {number} has no text in its column {column!r}, but {row!r:.40}")
    return ROW_SEPARATOR.join(rows)


def _safe_options(field: str, folder: Path, config: str | None, split: str, column: str) -> dict[str, Any]:
    """Return options with which a dataset folder is safe to load. The library reads whole groups of Parquet rows."""
    import datasets

    builder = datasets.load_dataset_builder(str(folder), config)
    if builder.name != "parquet":
        return {}
    splits, length = builder.config.data_files, 0
    for files in [splits[split]] if split in splits else splits.values():
        for path in (Path(it) for it in files if it.lower().endswith(".parquet")):
            length += sum(len(str(row[column])) for row in read_rows(field, path, [column]))
            _require_within_limit(field, length)
    return {"columns": [column]}


def _require_within_limit(field: str, length: int) -> None:
    if length > MAX_FILE_BYTES:
        raise SpecError(field, f"the split is over the limit of {MAX_FILE_BYTES // 2**30} GiB of text")
