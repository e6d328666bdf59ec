"""Quantizes a weight to its signs and one FP16 scale a row."""

import numpy as np

from eve_plugins import Array, FrameReader, FrameWriter, Options, Quantizer, Statistics, hookimpl
from eve_plugins.quantizers.row_scales import RowScales


def write_signs(writer: FrameWriter, values: Array) -> None:
    writer.codes((values >= 0).view(np.uint8), 1)


def read_signs(reader: FrameReader, *shape: int) -> Array:
    return reader.codes(1, *shape).astype(np.float32) * 2 - 1


class Binary(Quantizer[Options], RowScales):
    """Signs and one FP16 scale a row."""

    name = "binary"

    def encode(self, weight: Array, statistics: Statistics, options: Options) -> bytes:
        writer = FrameWriter()
        writer.integers(*weight.shape)
        writer.halves(np.abs(weight).mean(axis=1, dtype=np.float64))
        write_signs(writer, weight)
        return writer.finish()

    def decode(self, frame: bytes) -> Array:
        reader = FrameReader(frame)
        rows, columns = reader.shape()
        weight: Array = reader.halves(rows, 1) * read_signs(reader, rows, columns)
        reader.finish()
        return weight


@hookimpl
def eve_quantizers() -> list[Binary]:
    return [Binary()]
