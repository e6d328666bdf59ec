"""Collecting the statistics that families ask for, and handing them over."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from eve_plugins import Statistics
from eve_plugins.contracts import Family
from eve_runner.engine.projection import Projection
from eve_runner.graph.step import Job
from eve_runner.study.operations.batches import batches
from eve_runner.study.parameters import Collecting
from eve_runner.study.records import BlockStatistics


def collect(job: Job, parameters: Collecting) -> BlockStatistics:
    model = job.model
    projections = [Projection.parse(name) for name in parameters.projections]
    block = projections[0].block
    seen: dict[Projection, Tensor] = {}

    def note(projection: Projection, _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        seen[projection] = arguments[0]

    sums: dict[Projection, Tensor] = {}
    count = 0
    with ExitStack() as hooks:
        for projection in projections:
            hooks.enter_context(model.module(projection).register_forward_pre_hook(partial(note, projection)))
        for batch in batches(job, block, parameters.contexts):
            model.run_blocks(batch.hidden, batch.calls, block, block + 1)
            count += batch.tokens.numel()
            # Projections that read the same tensor, as q, k and v do, share one moment.
            owners = {it: next(first for first in projections if seen[first] is seen[it]) for it in projections}
            for owner in dict.fromkeys(owners.values()):
                inputs = seen[owner].flatten(0, -2).float()
                product = inputs.T @ inputs
                sums[owner] = sums[owner].add_(product) if owner in sums else product.to(torch.float64)
    links = {owner: job.tx.put_array(total.div_(count).float()).as_private() for owner, total in sums.items()}
    return BlockStatistics({str(it): {"second_moment": links[owners[it]]} for it in projections})


def statistics_for(job: Job, family: Family[Any], projection: Projection) -> Statistics:
    """Only what the family declared."""
    if not family.needs:
        return {}
    arrays = job.load(f"statistics/{projection.block}", BlockStatistics).arrays[str(projection)]
    return {name: job.store.read_array(arrays[name]) for name in family.needs}
