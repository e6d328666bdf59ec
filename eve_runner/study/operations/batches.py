"""Running a window through the model, in batches that its shape alone decides."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from eve_runner.engine.model import BlockCall, Model
from eve_runner.engine.spans import spans
from eve_runner.graph.step import Job
from eve_runner.study.records.stored import Window
from eve_store import Link

BATCH_TOKENS = 1024
MAX_KEPT_BYTES = 2**30


class Batch(NamedTuple):
    contexts: slice
    tokens: Tensor
    hidden: Tensor
    """The teacher's residual stream where it enters `block`."""
    calls: list[BlockCall]
    block: int

    def finish(self, model: Model) -> Tensor:
        """Computes the head's input under whatever weights are installed, [positions, width]."""
        return model.finish(model.run_blocks(self.hidden, self.calls, self.block)).flatten(0, 1)


def read(job: Job, link: Link, contexts: slice = slice(None)) -> Tensor:
    tensor: Tensor = job.store.read_tensor(link, contexts)
    return tensor.to(job.model.device)


def window_tokens(job: Job) -> Tensor:
    return read(job, job.load("window", Window).tokens)


def batch_spans(tokens: Tensor) -> list[slice]:
    return spans(len(tokens), max(1, BATCH_TOKENS // tokens.shape[1]))


def batches(job: Job, block: int, contexts: int | None = None) -> Iterator[Batch]:
    """Yields the first `contexts` of the job's window. No block before `block` may have been replaced.

    What those blocks give is kept for the next step, which often starts at the same block or the next.
    """
    model, tokens = job.model, window_tokens(job)[:contexts]
    kept = _kept(job, len(tokens))
    for index, span in enumerate(batch_spans(tokens)):
        job.report(span.start / len(tokens))
        hidden, calls = model.embed(tokens[span])
        reached, hidden = kept[index] if index in kept and kept[index][0] <= block else (0, hidden)
        hidden = model.run_blocks(hidden, calls, reached, block)
        if block and span.stop * hidden[0].nbytes <= MAX_KEPT_BYTES:
            kept[index] = (block, hidden)
        yield Batch(span, tokens[span], hidden, calls, block)


def batch_of(model: Model, tokens: Tensor) -> Batch:
    """Makes a batch of any contexts, where they enter the first block."""
    return Batch(slice(len(tokens)), tokens, *model.embed(tokens), 0)


def through(job: Job, block: int, contexts: int) -> Iterator[Batch]:
    """Yields batches that have just been run through `block`, whose output is kept for a step at the next."""
    for index, batch in enumerate(batches(job, block, contexts)):
        hidden = job.model.run_blocks(batch.hidden, batch.calls, block, block + 1)
        if batch.contexts.stop * hidden[0].nbytes <= MAX_KEPT_BYTES:
            _kept(job, contexts)[index] = (block + 1, hidden)
        yield batch


def _kept(job: Job, contexts: int) -> dict[int, tuple[int, Tensor]]:
    return job.model.keep("prefix", (job.inputs["window"].id, contexts), dict)


def context_means(values: Tensor, tokens: Tensor, positions: int | None = None) -> list[float]:
    """Takes the mean of a value for each position over the first `positions` of each context."""
    return values.view(tokens.shape)[:, :positions].mean(1, dtype=torch.float64).tolist()
