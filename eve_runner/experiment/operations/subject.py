"""The model as a step of an experiment uses it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from eve_plugins import installed
from eve_runner.engine.model import Model
from eve_runner.engine.passes.hooks import HookPoint
from eve_runner.graph.step import Job


@contextmanager
def under_study(job: Job) -> Iterator[Model]:
    """Yield the model, with the step's candidate in place if it has one."""
    model, envelope = job.model, job.inputs.get("candidate")
    if envelope is None:
        yield model
        return
    from eve_runner.study.records.candidates import replacements

    with model.installed(model.keep("candidate", envelope.id, lambda: replacements(job.store, envelope))):
        yield model


@cache
def point_of(site: str, layer: int, model_type: str) -> HookPoint:
    found, architecture = installed().site(site).value, installed().architecture(model_type).value
    return HookPoint(layer if found.descriptor.per_layer else None, found.locate(architecture))
