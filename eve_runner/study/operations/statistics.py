"""Collecting the teacher's second moments, and handing a family the statistics that it asked for."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from eve_plugins import Array, Statistic, Statistics
from eve_runner.engine.kernels.packed_linear import PackedLinear
from eve_runner.engine.model import Model
from eve_runner.engine.projection import Projection
from eve_runner.engine.spans import spans
from eve_runner.graph.step import Job
from eve_runner.study.operations.batches import through
from eve_runner.study.records.stored import BlockStatistics
from eve_runner.study.steps.parameters import StatisticsParameters
from eve_store import Link

STRIP = 192
ROWS = 2048  # of one FP32 product; longer sums are carried on in FP64


class Moment:
    """The running mean of x x^T. Only its upper triangle is multiplied out, which nearly halves the work."""

    def __init__(self, like: Tensor) -> None:
        self._sum = like.new_zeros(like.shape[-1], like.shape[-1], dtype=torch.float64)
        self._count = 0

    def add(self, values: Tensor) -> "Moment":
        for rows in values.flatten(0, -2).split(ROWS):
            columns = rows.float().T.contiguous()
            for strip in spans(len(columns), STRIP):
                self._sum[: strip.stop, strip] += PackedLinear(columns[strip]).bulk(columns[: strip.stop])
            self._count += len(rows)
        return self

    def mean(self) -> Tensor:
        upper = (self._sum / self._count).float().triu_()
        return upper + upper.triu(1).T


@contextmanager
def watching(model: Model, projections: Iterable[Projection]) -> Iterator[tuple[dict[Projection, Tensor], ...]]:
    """Keeps the latest input and output of each projection's module. An output may have its activation fused in."""
    inputs: dict[Projection, Tensor] = {}
    outputs: dict[Projection, Tensor] = {}

    def note(projection: Projection, _: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        inputs[projection], outputs[projection] = arguments[0], output

    with ExitStack() as hooks:
        for projection in projections:
            hooks.enter_context(model.module(projection).register_forward_hook(partial(note, projection)))
        yield inputs, outputs


def collect(job: Job, parameters: StatisticsParameters) -> BlockStatistics:
    projections = [Projection.parse(name) for name in parameters.projections]
    moments: dict[Projection, Moment] = {}
    with watching(job.model, projections) as (seen, _):
        for _ in through(job, projections[0].block, parameters.contexts):
            # Projections that read the same tensor, as q, k and v do, share one moment.
            owners = {it: next(first for first in projections if seen[first] is seen[it]) for it in projections}
            for owner in dict.fromkeys(owners.values()):
                moments[owner] = (moments.get(owner) or Moment(seen[owner])).add(seen[owner])
    links = {owner: put_statistic(job, moment.mean()) for owner, moment in moments.items()}
    return BlockStatistics({str(it): {"second_moment": links[owners[it]]} for it in projections})


def put_statistic(job: Job, values: Tensor) -> Link:
    return job.tx.put_array(values).as_private()


def statistics_for(
    job: Job, wanted: Iterable[Statistic], projection: Projection, student: Mapping[Statistic, Array] | None = None
) -> Statistics:
    """Gives the `wanted` statistics that the job's inputs or `student` hold, and no others."""
    links: dict[str, Link] = {}
    for role in job.inputs.keys() & {f"statistics/{projection.part}", "sensitivities"}:
        links |= job.load(role, BlockStatistics).arrays[str(projection)]
    stored = {name: job.store.read_array(links[name]) for name in wanted if name in links}
    return stored | {name: values for name, values in (student or {}).items() if name in wanted}
