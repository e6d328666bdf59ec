"""Reads the rows of a Parquet, JSONL or CSV file, for a corpus or for an experiment's prompts."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import msgspec

from eve_plugins.errors import suggest
from eve_runner.errors import SpecError, explained
from eve_runner.inputs import parquet

Row: TypeAlias = dict[str, Any]

MAX_FILE_BYTES = 2 * 2**30


def read_rows(field: str, path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Yield a file's rows, each with all the `columns`, and those of the `optional` ones that the file has."""
    reader = ROW_READERS.get(path.suffix.lower())
    if reader is None:
        raise SpecError(field, f"{path.name} is not a file of rows; use {', '.join(ROW_READERS)}")
    with reading(field, path):
        yield from reader(field, path, columns, optional)


@contextmanager
def reading(field: str, path: Path) -> Iterator[None]:
    """Refuse what is not a file of bearable size, and explain any failure to read it."""
    if not path.is_file():
        raise SpecError(field, f"{path} is not a file" + ("" if path.exists() else ": it does not exist"))
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SpecError(field, f"{path} is over the limit of {MAX_FILE_BYTES // 2**30} GiB; give a part of it")
    with explained(field, str(path)):
        try:
            yield
        except UnicodeDecodeError as error:
            raise SpecError(field, f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None


def require_columns(field: str, where: str, wanted: Sequence[str], columns: Sequence[str]) -> None:
    for column in wanted:
        if column not in columns:
            raise SpecError(field, f"{where} has no column {column!r}; {suggest(column, columns)}")


def _parquet_rows(field: str, path: Path, columns: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    names = parquet.column_names(path)
    require_columns(field, str(path), columns, names)
    for batch in parquet.read_batches(field, path, [it for it in names if it in (*columns, *optional)], MAX_FILE_BYTES):
        yield from batch


def _jsonl_rows(field: str, path: Path, columns: Sequence[str], _: Sequence[str]) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                try:
                    row = msgspec.json.decode(line, type=Row)
                except msgspec.DecodeError as error:
                    raise SpecError(field, f"line {number} of {path} is not a JSON object: {error}") from None
                except RecursionError:
                    raise SpecError(field, f"line {number} of {path} nests too deeply to be read") from None
                require_columns(field, f"line {number} of {path}", columns, list(row))
                yield row


def _csv_rows(field: str, path: Path, columns: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    wanted = (*columns, *optional)
    with path.open(encoding="utf-8-sig") as lines, _long_cells():
        reader = csv.reader(lines, delimiter=_separator(lines, columns), strict=True)
        read = 0
        try:
            names, read = _header(reader, wanted), reader.line_num
            require_columns(field, f"the header of {path}, which must come first,", columns, list(filter(None, names)))
            if repeated := [name for name in wanted if names.count(name) > 1]:
                raise SpecError(field, f"{path} has more than one column named {repeated[0]!r}")
            for cells in reader:
                read = reader.line_num
                if len(cells) > len(names):
                    raise SpecError(field, f"line {read} of {path} has more cells than the header; quote them")
                # A spreadsheet leaves rows of empty cells, and an editor lines of spaces.
                if any(cells if len(cells) == len(names) else map(str.strip, cells)):
                    yield dict(zip_longest(names, cells))
        except csv.Error as error:
            problem = "has a quotation mark that is not closed, or not doubled within its cell"
            raise SpecError(field, f"the row at line {read + 1} of {path} {problem} ({error})") from None


def _separator(lines: TextIO, columns: Sequence[str]) -> str:
    """Choose the separator under which the header has the `columns`, so that the texts never decide it."""

    def fit(separator: str) -> tuple[bool, int]:
        names = _header(csv.reader(lines, delimiter=separator), columns)
        lines.seek(0)
        return set(columns) <= set(names), len(names)

    return max(",;\t", key=fit)


def _header(rows: Iterator[list[str]], wanted: Sequence[str]) -> list[str]:
    """Read the column names. A space in front of one is not forgiven: it would also be in front of every text."""
    spelled = {name.casefold(): name for name in wanted}
    names = next((cells for cells in rows if any(map(str.strip, cells))), [])
    return [spelled.get(name.rstrip().casefold(), name) for name in names]


@contextmanager
def _long_cells() -> Iterator[None]:
    """Lift the `csv` module's process-wide limit of 128 KiB a cell, since a corpus may have a whole book in one."""
    limit = csv.field_size_limit(MAX_FILE_BYTES - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


ROW_READERS = {".parquet": _parquet_rows, ".jsonl": _jsonl_rows, ".csv": _csv_rows}
