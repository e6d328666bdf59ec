"""Quantizing one projection."""

import msgspec

from eve_plugins import installed
from eve_runner.engine.projection import Projection
from eve_runner.graph.step import Job
from eve_runner.study.operations.envelopes import put_frame
from eve_runner.study.operations.statistics import statistics_for
from eve_runner.study.parameters import Quantizing
from eve_runner.study.records import Frame


def quantize(job: Job, parameters: Quantizing) -> Frame:
    method, projection = parameters.method, Projection.parse(parameters.projection)
    family = installed().quantizer(method.family, method.wire_version).value
    weight = job.model.weight(projection).cpu().numpy()
    options = msgspec.convert(method.options, family.options)
    frame = family.encode(weight, statistics_for(job, family, projection), options)
    return put_frame(job, "quantizer", method, projection, frame)
