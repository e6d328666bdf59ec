"""Reads Parquet within a limit. Its dictionaries and runs let a few hundred bytes stand for many gigabytes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eve_runner.errors import SpecError

# Real text shrinks to a third or so, and even a column of few distinct prompts stays far from this.
EXPANSION, ALWAYS_ALLOWED = 1000, 64 * 2**20
ROW_BYTES = 8  # what even an empty row costs
BATCH_ROWS = 65_536


def column_names(path: Path) -> list[str]:
    from pyarrow.parquet import read_schema

    return list(read_schema(path).names)


def read_batches(field: str, path: Path, columns: Sequence[str], most: int) -> Iterator[list[dict[str, Any]]]:
    """Yield the rows, in batches so small that none can be far past the limit before it is counted."""
    from pyarrow import types
    from pyarrow.parquet import ParquetFile

    size = path.stat().st_size
    limit = min(most, max(ALWAYS_ALLOWED, EXPANSION * size))
    problem = f"holds more than {limit / 2**20:,.0f} MiB, the limit for a Parquet file of {size:,} bytes"
    refusal = SpecError(field, f"{path} {problem}; give a part of it")
    with ParquetFile(path) as file:
        for name in columns:
            kind = file.schema_arrow.field(name).type
            if types.is_nested(kind) or types.is_fixed_size_binary(kind):  # of which one row can be of any size
                raise SpecError(field, f"{path} has no text in its column {name!r}, but {kind!s:.60}")
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        stored = [_stored_bytes(group, columns) for group in groups]
        held = ROW_BYTES * sum(group.num_rows for group in groups)
        if max(held, sum(stored)) > limit:
            raise refusal
        for number, longest in enumerate(stored):  # No value is longer than its whole column, as that is stored.
            rows_at_once = min(BATCH_ROWS, limit // max(longest, 1))
            for batch in file.iter_batches(rows_at_once, [number], list(columns), use_threads=False):
                rows = batch.to_pylist()
                held += sum(len(value) for row in rows for value in row.values() if isinstance(value, str | bytes))
                if held > limit:
                    raise refusal
                yield rows


def _stored_bytes(group: Any, columns: Sequence[str]) -> int:
    chunks = (group.column(number) for number in range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, 0) for chunk in chunks if chunk.path_in_schema in columns)
