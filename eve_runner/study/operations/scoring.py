"""Scoring a candidate, always as decoded from its envelope."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from eve_runner.engine.heads import Teacher, divergence
from eve_runner.errors import EveError
from eve_runner.graph.step import Job
from eve_runner.study.candidates import replacements
from eve_runner.study.operations.batches import Batch, batches, context_means, read
from eve_runner.study.parameters import Once, Parameters
from eve_runner.study.records import FreshTeacher, Losses, Targets


def score(job: Job, _: Parameters) -> Losses:
    """On calibration data: the KL over the teacher's categories."""
    targets = job.load("targets", Targets)
    ids, categories = read(job, targets.ids), read(job, targets.categories)
    kl: list[float] = []
    with _candidate(job) as first:
        for batch in batches(job, first):
            student = job.model.head.categories(batch.finish(job.model), ids[batch.contexts].flatten(0, 1))
            teacher = categories[batch.contexts].flatten(0, 1)
            kl += context_means(divergence(teacher.double(), student.double()), batch.tokens)
    return _finite(Losses(kl=kl, nll=[]))


def evaluate_teacher(job: Job, _: Once) -> FreshTeacher:
    losses, stored = Losses(kl=[], nll=[]), []
    for batch in batches(job, 0):
        teacher = job.model.head.teach(batch.finish(job.model))
        _add_losses(job, losses, batch, teacher.hidden, teacher)
        stored.append([job.tx.put_array(part).as_private() for part in teacher])
    return FreshTeacher(job.tx.put_record(_finite(Losses(kl=[], nll=losses.nll))), stored)


def evaluate(job: Job, _: Once) -> Losses:
    """On fresh data: the next-token loss, and the KL over the whole vocabulary."""
    losses = Losses(kl=[], nll=[])
    with _candidate(job) as first:
        for batch, stored in zip(batches(job, first), job.load("teacher", FreshTeacher).batches, strict=True):
            _add_losses(job, losses, batch, batch.finish(job.model), Teacher(*(read(job, link) for link in stored)))
    return _finite(losses)


@contextmanager
def _candidate(job: Job) -> Iterator[int]:
    """Installs the job's envelope, and gives the first block that it changes."""
    decoded = replacements(job.store, job.inputs["envelope"])
    first = min(replacement.projection.block for replacement in decoded)
    with job.model.installed(decoded):
        del decoded
        yield first


def _add_losses(job: Job, losses: Losses, batch: Batch, hidden: Tensor, teacher: Teacher) -> None:
    # The last position of a context has no next token. It gets some label, and its NLL is left out.
    nll, kl = job.model.head.losses(hidden, teacher, batch.tokens.roll(-1, 1).flatten())
    losses.nll.extend(context_means(nll, batch.tokens, -1))
    losses.kl.extend(context_means(kl, batch.tokens))


def _finite(losses: Losses) -> Losses:
    if not all(map(math.isfinite, losses.kl + losses.nll)):
        raise EveError("the model's logits are not finite with these weights")
    return losses
