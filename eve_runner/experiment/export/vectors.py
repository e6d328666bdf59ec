"""The withheld rows that interventions write into a model, from where a capture can copy them out again."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from eve_plugins import Array
from eve_runner.errors import EveError
from eve_runner.experiment.records.stored import Outputs, SourceRows
from eve_runner.experiment.resolve.sources import pack_rows, unpack_rows
from eve_runner.inputs.pins import pin_file
from eve_runner.inputs.vectors import read_vector
from eve_store import Reader, link_to


def file_rows(path: Path, sha256: str | None, tensor: str | None) -> SourceRows | None:
    """If the vector file is still what the run read."""
    with suppress(OSError, EveError):
        if pin_file(path).sha256 == sha256:
            rows = read_vector("tensor", path, tensor)
            return pack_rows(None, rows.reshape(1, -1, rows.shape[-1]))
    return None


def spellings(record: SourceRows) -> Iterator[bytes]:
    """The rows as a capture of either precision stores them, from a model of any precision."""
    rows = np.frombuffer(record.data, "<f4")
    bits = rows.view("<u4")
    bfloat16 = ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("<f4")  # rounded to the nearest, ties to even
    with np.errstate(over="ignore"):
        forms = [rows, rows.astype("<f2"), rows.astype("<f2").astype("<f4"), bfloat16, bfloat16.astype("<f2")]
    return (form.tobytes() for form in forms)


def ids_as_sources(store: Reader, record: Outputs | SourceRows) -> Iterator[str]:
    """Yields the id that each public row or layer would have as a vector file's rows, which a trace names for good."""
    for layer in _public_layers(store, record):
        for rows in (layer, *layer[:, None]):
            if len(np.unique(rows)) > 4:  # as elsewhere, zeros and constants give nothing away
                yield link_to(pack_rows(None, rows[None])).id


def _public_layers(store: Reader, record: Outputs | SourceRows) -> Iterator[Array]:
    if isinstance(record, SourceRows):
        yield from unpack_rows(record)
        return
    for captured in (it for output in record.outputs for it in output.captures):
        if captured.tensor and not captured.tensor.private:
            yield from store.read_array(captured.tensor)
