"""A group quantizer: one codebook, fitted to all the targets and paid for once, and a scale for each row."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from eve_plugins import FrameError, FrameReader, FrameWriter, GroupQuantizer, Options, hookimpl
from eve_plugins.wire import index_bits, to_half

QUANTILES = (np.arange(1024) + 0.5) / 1024


class CodebookOptions(Options, frozen=True):
    bits: Annotated[int, Meta(ge=1, le=8)] = 3


class Codebook(GroupQuantizer[CodebookOptions]):
    name = "codebook"
    options = CodebookOptions

    def survey(self, weight, statistics, options):
        return np.quantile(normalized(weight)[1], QUANTILES)

    def tables(self, surveys, options):
        values, count = np.concatenate(surveys), 2**options.bits
        levels = np.quantile(values, (np.arange(count) + 0.5) / count)
        for _ in range(20):  # Lloyd's algorithm
            codes = nearest(values, levels)
            members = np.bincount(codes, minlength=count)
            levels = np.sort(np.where(members, np.bincount(codes, values, count) / np.maximum(members, 1), levels))
        writer = FrameWriter()
        writer.integers(count)
        writer.halves(levels)
        return writer.finish()

    def encode(self, weight, statistics, options, group):
        scales, values = normalized(weight)
        writer = FrameWriter()
        writer.integers(*weight.shape)
        writer.halves(scales)
        writer.codes(nearest(values, read_levels(group.tables)), options.bits)
        return writer.finish()

    def decode(self, frame, tables):
        levels, reader = read_levels(tables), FrameReader(frame)
        rows, columns = reader.shape()
        weight = reader.halves(rows, 1) * levels[reader.codes(index_bits(len(levels)), rows, columns)]
        reader.finish()
        return weight


def normalized(weight):
    """Scales are rounded to FP16 first, so that the codes suit the scales that the frame will hold."""
    scales = to_half(np.sqrt(np.square(weight).mean(axis=1, keepdims=True))).astype(np.float32)
    return scales, np.divide(weight, scales, out=np.zeros_like(weight), where=scales > 0)


def nearest(values, levels):
    return np.searchsorted((levels[:-1] + levels[1:]) / 2, values)


def read_levels(tables):
    reader = FrameReader(tables)
    (count,) = reader.integers(1)
    if count.bit_count() != 1:
        raise FrameError(f"a codebook of {count} levels is not a power of two")
    levels = reader.halves(count)
    reader.finish()
    return levels


@hookimpl
def eve_quantizers():
    return [Codebook()]
