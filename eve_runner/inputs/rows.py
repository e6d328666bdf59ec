"""Reading the rows of a Parquet, JSONL or CSV file, for a corpus or for an experiment's prompts."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from eve_plugins.errors import suggest
from eve_runner.errors import SpecError
from eve_runner.inputs.hub import explained

Row: TypeAlias = dict[str, Any]

MAX_FILE_BYTES = 2 * 2**30


def read_rows(field: str, path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """Each row has all the `columns`, and those of the `optional` ones that the file has."""
    reader = ROW_READERS.get(path.suffix.lower())
    if reader is None:
        raise SpecError(field, f"{path.name} is not a file of rows; use {', '.join(ROW_READERS)}")
    with reading(field, path):
        yield from reader(field, path, columns, optional)


@contextmanager
def reading(field: str, path: Path) -> Iterator[None]:
    """Refuse what is not a file of bearable size, and explain any failure to read it."""
    if not path.is_file():
        raise SpecError(field, f"{path} is not a file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SpecError(field, f"{path} is over the limit of {MAX_FILE_BYTES // 2**30} GiB; give a part of it")
    with explained(field, str(path)):
        try:
            yield
        except UnicodeDecodeError as error:
            raise SpecError(field, f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None


def require_columns(field: str, wanted: Sequence[str], columns: Sequence[str]) -> None:
    for column in wanted:
        if column not in columns:
            raise SpecError(field, f"has no column {column!r}; {suggest(column, columns)}")


def _parquet_rows(field: str, path: Path, columns: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        names = file.schema_arrow.names
        require_columns(field, columns, names)
        for batch in file.iter_batches(columns=[name for name in names if name in (*columns, *optional)]):
            yield from batch.to_pylist()


def _jsonl_rows(field: str, path: Path, columns: Sequence[str], _: Sequence[str]) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                try:
                    row = msgspec.json.decode(line, type=Row)
                except msgspec.DecodeError as error:
                    raise SpecError(field, f"line {number} of {path} is not a JSON object: {error}") from None
                require_columns(field, columns, list(row))
                yield row


def _csv_rows(field: str, path: Path, columns: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as lines:
        reader = csv.DictReader(lines, strict=True)
        # A space in front of a name is not forgiven: it would also be in front of every text.
        spelled = {name.casefold(): name for name in (*columns, *optional)}
        reader.fieldnames = names = [spelled.get(name.rstrip().casefold(), name) for name in reader.fieldnames or []]
        if len(names) == 1 and names[0] not in columns and {";", "\t"} & set(names[0]):
            raise SpecError(field, f"{path} is separated by semicolons or tabs; save it with commas")
        require_columns(field, columns, names)
        if repeated := [name for name in (*columns, *optional) if names.count(name) > 1]:
            raise SpecError(field, f"{path} has more than one column named {repeated[0]!r}")
        for row in reader:
            if None in row:
                raise SpecError(field, f"line {reader.line_num} of {path} has more cells than the header; quote them")
            if any(row.values()) and (None not in row.values() or any(it and it.strip() for it in row.values())):
                yield row


ROW_READERS = {".parquet": _parquet_rows, ".jsonl": _jsonl_rows, ".csv": _csv_rows}
