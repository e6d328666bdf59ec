"""Rescales a frame whose shape is followed by one FP16 scale a row."""

import numpy as np

from eve_plugins import Array, FrameReader, Rescalable
from eve_plugins.wire import rescaled


class RowScales(Rescalable):
    def scale_groups(self, frame: bytes) -> Array:
        return np.zeros(FrameReader(frame).shape()[1], np.int64)

    def rescale(self, frame: bytes, gains: Array) -> bytes:
        reader = FrameReader(frame)
        reader.shape()
        return rescaled(frame, reader.offset, gains)
