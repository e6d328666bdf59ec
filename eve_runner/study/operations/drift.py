"""Running the teacher and the student side by side through one block, and fitting each projection as it is reached.

All the contexts go through together, so that one pass serves every projection. Memory is that of one block's
activations for the whole window, whatever the model's depth.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from eve_plugins import Array, Statistic
from eve_runner.engine.kernels.packed_linear import PackedLinear
from eve_runner.engine.model import BlockCall, Model
from eve_runner.engine.projection import Projection, Replacement
from eve_runner.engine.spans import spans
from eve_runner.study.operations.statistics import ROWS, Moment, watching

WRITERS = ("o", "down")  # the projections whose outputs may join the residual stream as they are

Fit = Callable[[Projection, Mapping[Statistic, Array]], Replacement]


class Streams(NamedTuple):
    """The residual streams where they enter `block`."""

    teacher: Tensor
    student: Tensor
    calls: list[BlockCall]
    block: int


def start(model: Model, tokens: Tensor, replacements: Iterable[Replacement]) -> Streams:
    teacher, calls = model.embed(tokens)
    with model.installed(replacements):
        return Streams(teacher, model.embed(tokens)[0], calls, 0)


def advance(model: Model, streams: Streams, replacements: Iterable[Replacement]) -> Streams:
    """Through a block that is already fitted, or is no target."""
    teacher = _run(model, streams, streams.teacher)
    with model.installed(replacements):
        return Streams(teacher, _run(model, streams, streams.student), streams.calls, streams.block + 1)


def fit_block(model: Model, streams: Streams, projections: list[Projection], fit: Fit) -> Streams:
    """`fit` is called for each projection, in the order in which the block uses them."""
    writers = [it for it in projections if it.name in WRITERS]
    with watching(model, projections) as (inputs, outputs):
        teacher = _run(model, streams, streams.teacher)
    written = {it: outputs[it].view_as(teacher) for it in writers}
    outputs.clear()
    # Where a norm comes between a projection and the stream, the projection cannot make up the stream's error.
    mismatch = (teacher - streams.teacher - sum(written.values())).float().norm() / teacher.float().norm()
    lacking = (
        (streams.teacher - streams.student).float() if mismatch < 4 * torch.finfo(teacher.dtype).eps ** 0.75 else None
    )
    shared: dict[int, tuple[Tensor, Tensor | None]] = {}
    scope = ExitStack()

    def before(held: list[Projection], _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        ours, theirs = arguments[0].flatten(0, -2), inputs[held[0]].flatten(0, -2)
        key = id(inputs[held[0]])  # projections that read the same tensor share their moments
        if key not in shared:
            shared.clear()
            shared[key] = Moment(ours).add(ours).mean(), None if held[0] in writers else _cross(theirs, ours)
        moment, cross = shared[key]
        fitted = []
        for projection in held:
            weight = model.weight(projection).to(model.device)
            drift = _cross(theirs, ours, weight, lacking) if cross is None else weight @ cross
            student: dict[Statistic, Array] = {"student_moment": _array(moment), "cross_moment": _array(drift)}
            fitted.append(fit(projection, student))
        scope.enter_context(model.installed(fitted))

    def after(held: list[Projection], _: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        scope.close()
        if lacking is not None and held[0] in writers:
            lacking.add_(written[held[0]] - output.view_as(lacking))

    with ExitStack() as hooks, scope:
        for module in dict.fromkeys(map(model.module, projections)):
            held = [it for it in projections if model.module(it) is module]
            hooks.enter_context(module.register_forward_pre_hook(partial(before, held)))
            hooks.enter_context(module.register_forward_hook(partial(after, held)))
        return Streams(teacher, _run(model, streams, streams.student), streams.calls, streams.block + 1)


def _run(model: Model, streams: Streams, hidden: Tensor) -> Tensor:
    return model.run_blocks(hidden, streams.calls, streams.block, streams.block + 1)


def _cross(theirs: Tensor, ours: Tensor, weight: Tensor | None = None, lacking: Tensor | None = None) -> Tensor:
    """Takes the mean of d s^T for the student's input s.

    d is that input's error, taken through `weight`, plus `lacking`.
    """
    total = ours.new_zeros(ours.shape[1] if weight is None else len(weight), ours.shape[1], dtype=torch.float32)
    product = None if weight is None else PackedLinear(weight)
    for rows in spans(len(ours), ROWS):
        drift = theirs[rows].float() - ours[rows]
        drift = drift if product is None else product.bulk(drift)
        drift = drift if lacking is None else drift.add_(lacking.flatten(0, -2)[rows])
        total += PackedLinear(ours[rows].float().T).bulk(drift.T.contiguous())
    return total / len(ours)


def _array(values: Tensor) -> Array:
    """Makes a copy, so that what one projection's encoder does to it cannot reach the next."""
    return values.cpu().numpy().copy()
