"""How much each projection's outputs matter to the model's predictions: the output factor of its Fisher information.

Labels are drawn from the teacher, and their gradient is taken back one block at a time, from the residual streams that
the forward pass left. So only one block's activations and sums exist at once.
"""

from contextlib import nullcontext

import torch
from torch import Tensor

from eve_runner.engine.kernels.heads import DENSE_ROWS
from eve_runner.engine.model import BlockCall, Model
from eve_runner.engine.projection import EMBEDDINGS, HEAD, Projection
from eve_runner.graph.step import Job
from eve_runner.study.operations.batches import batch_spans, window_tokens
from eve_runner.study.operations.statistics import Moment, put_statistic, watching
from eve_runner.study.records.stored import BlockStatistics
from eve_runner.study.steps.parameters import StatisticsParameters
from eve_store import Link

UNIFORM_SHARE = 0.25  # of a token's weight, since other text will use tokens that the calibration never expects


def collect(job: Job, parameters: StatisticsParameters) -> BlockStatistics:
    model, targets = job.model, [Projection.parse(name) for name in parameters.projections]
    tokens = window_tokens(job)
    tokens = tokens[torch.arange(parameters.contexts) * (parameters.among or len(tokens)) // parameters.contexts]
    first, layers = (
        0 if EMBEDDINGS in targets else min(it.block for it in targets if not it.is_table),
        len(model.blocks),
    )
    predictions = _Predictions(model, job.seed or 0)

    passes: list[tuple[list[Tensor], list[BlockCall]]] = []
    gradients = []
    for span in batch_spans(tokens):
        job.report(0.3 * span.start / len(tokens))
        hidden, calls = model.embed(tokens[span])
        streams = [model.run_blocks(hidden, calls, 0, first)]
        for block in range(first, layers):
            streams.append(model.run_blocks(streams[-1], calls, block, block + 1))
        gradients.append(predictions.gradient(streams.pop()))
        passes.append((streams, calls))

    arrays: dict[str, dict[str, Link]] = {}
    for block in reversed(range(first, layers)):
        job.report(1 - 0.7 * (block + 1 - first) / (layers - first))
        found = _step_back(model, block, [it for it in targets if it.block == block], passes, gradients)
        arrays |= {str(it): {"sensitivity": put_statistic(job, values)} for it, values in found.items()}
    for table in (it for it in targets if it.is_table):
        statistics = predictions.statistics(table, gradients)
        arrays[str(table)] = {name: put_statistic(job, values) for name, values in statistics.items()}
    return BlockStatistics(arrays)


def _step_back(
    model: Model,
    block: int,
    projections: list[Projection],
    passes: list[tuple[list[Tensor], list[BlockCall]]],
    gradients: list[Tensor],
) -> dict[Projection, Tensor]:
    """Gives the block's sensitivities. Each batch's gradient is moved from the block's output to its input."""
    moments: dict[Projection, Moment] = {}
    energies = dict.fromkeys(projections, 0.0)
    route = model.kernels.differentiable(torch.float32) if model.kernels else nullcontext()
    with route, watching(model, projections) as (inputs, outputs):
        for index, (streams, calls) in enumerate(passes):
            with torch.enable_grad():
                entering = streams.pop().requires_grad_()
                leaving = model.run_blocks(entering, calls, block, block + 1)
            wrt = [entering, *(outputs[it] for it in projections)]
            gradients[index], *at_outputs = torch.autograd.grad(leaving, wrt, gradients[index])
            for it, gradient in zip(projections, at_outputs, strict=True):
                # A weight's error reaches a token in proportion to its input. Unweighted, the first position's
                # large gradient and small input would claim most of a value projection's bits.
                sizes = inputs[it].detach().float().norm(dim=-1, keepdim=True)
                weighted = gradient.index_select(-1, model.rows(it).to(model.device)) * sizes
                moments[it] = (moments.get(it) or Moment(weighted)).add(weighted)
                energies[it] += sizes.square().sum().item()
    count = sum(gradient.shape[:-1].numel() for gradient in gradients)
    return {it: moment.mean() * (count / (energies[it] or 1.0)) for it, moment in moments.items()}


class _Predictions:
    """Draws the labels, and keeps what the embeddings and the head need to know of the teacher's predictions."""

    def __init__(self, model: Model, seed: int) -> None:
        self._model = model
        self._generator = torch.Generator().manual_seed(seed)
        self._expected = torch.zeros(model.dimensions.vocabulary, dtype=torch.float64, device=model.device)
        self._spread = torch.zeros_like(self._expected)
        self._inputs: Moment | None = None

    def gradient(self, stream: Tensor) -> Tensor:
        """Takes the gradient of the drawn labels' negative log-likelihood, at the last block's output."""
        with torch.enable_grad():
            final = self._model.finish(stream.requires_grad_()).flatten(0, 1)
        hidden, labels = final.detach(), []
        self._inputs = (self._inputs or Moment(hidden)).add(hidden)
        for rows in hidden.split(2 * DENSE_ROWS):
            shares = self._model.head.logits(rows).softmax(-1)
            total = shares.sum(0)
            self._expected += total
            self._spread += total - shares.square().sum(0)
            cumulative = shares.cumsum_(-1)
            draws = torch.rand(len(rows), 1, generator=self._generator).to(cumulative.device)
            labels.append(torch.searchsorted(cumulative, draws * cumulative[:, -1:]))
        certain = hidden.new_tensor([1, 0]).expand(len(hidden), 2)
        at_head = self._model.head.gradient(hidden, torch.cat(labels), certain, torch.float32)
        return torch.autograd.grad(final, stream, at_head)[0]

    def statistics(self, table: Projection, gradients: list[Tensor]) -> dict[str, Tensor]:
        """A row's error costs its token's frequency times a quadratic form; a tied matrix pays for both its uses."""
        model, terms = self._model, []
        if table == EMBEDDINGS:
            moment = Moment(gradients[0])
            for gradient in gradients:
                moment.add(gradient)
            terms.append(moment.mean() * float(getattr(model.module(table), "embed_scale", 1)) ** 2)
        if self._inputs is not None and (table == HEAD or model.is_tied):
            terms.append(self._inputs.mean() * (self._spread.sum() / self._expected.sum()).float())
        frequency = (1 - UNIFORM_SHARE) * self._expected / self._expected.sum() + UNIFORM_SHARE / len(self._expected)
        return {"second_moment": torch.stack(terms).sum(0), "sensitivity": frequency.float()}
