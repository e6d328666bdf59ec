"""A contrastive direction: the difference between two sets of prompts' mean activations."""

import numpy as np

from eve_plugins import Array
from eve_runner.experiment.records.stored import Captured, Outputs, OutputSets, SourceRows
from eve_runner.experiment.resolve.sources import pack_rows
from eve_runner.graph.step import Job, NoParameters


def contrast(job: Job, _: NoParameters) -> SourceRows:
    positive, negative = _captured(job, "positive/"), _captured(job, "negative/")
    return pack_rows(positive[0].layers, _mean(job, positive) - _mean(job, negative))


def _captured(job: Job, side: str) -> list[Captured]:
    sets = [job.load(role, OutputSets).sets[0] for role in job.inputs if role.startswith(side)]
    return [output.captures[0] for link in sets for output in job.store.load(link, Outputs).outputs]


def _mean(job: Job, captures: list[Captured]) -> Array:
    """Each prompt counts once, however many of its tokens are selected."""
    rows = (job.store.read_array(it.tensor).mean(1, np.float64, keepdims=True) for it in captures if it.tensor)
    return np.asarray(sum(rows) / len(captures))
