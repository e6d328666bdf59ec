"""A repair: one FP16 number added to each output."""

import numpy as np

from eve_plugins import Correction, FrameReader, FrameWriter, Parameter, Repair, hookimpl


class Bias(Repair):
    name = "bias"
    needs = ("second_moment",)

    def initialize(self, error, statistics, options, rng):
        # It starts at zero, so epoch zero is the bare base, and moves in steps sized to each output's error.
        size = np.sqrt(np.abs((error @ statistics["second_moment"] * error).sum(axis=1)))
        return {"bias": Parameter(np.zeros_like(size), scale=size), "shape": Parameter(np.array(error.shape))}

    def effect(self, inputs, parameters):
        return parameters["bias"].expand(*inputs.shape[:-1], -1)

    def encode(self, parameters):
        writer = FrameWriter()
        writer.integers(*parameters["shape"])
        writer.halves(parameters["bias"])
        return writer.finish()

    def decode(self, frame):
        reader = FrameReader(frame)
        rows, columns = reader.shape()
        bias = reader.halves(rows)
        reader.finish()
        return Correction(np.zeros((rows, columns), np.float32), bias)


@hookimpl
def eve_repairs():
    return [Bias()]
