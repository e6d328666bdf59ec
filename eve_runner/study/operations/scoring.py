"""Scoring a candidate, always as decoded from its envelope."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

import torch
from torch import Tensor

from eve_runner.engine.heads import DENSE_ROWS, Head, Teacher, divergence
from eve_runner.engine.projection import EMBEDDINGS, HEAD
from eve_runner.errors import EveError
from eve_runner.graph.step import Job
from eve_runner.study.candidates import first_changed, replacements
from eve_runner.study.operations.batches import Batch, batches, context_means, read
from eve_runner.study.parameters import Once, Parameters
from eve_runner.study.records import Envelope, FreshTeacher, Losses, Targets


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
    losses, model = Losses(kl=[], nll=[]), job.model
    tables = {it.projection for it in job.load("envelope", Envelope).header.frames} & {str(EMBEDDINGS), str(HEAD)}
    # A head takes its divergence on the premise that the teacher shares it, so a changed one needs the original too.
    original = model.head_over(deepcopy(model.module(HEAD))) if tables else None
    with _candidate(job) as first:
        for batch, stored in zip(batches(job, first), job.load("teacher", FreshTeacher).batches, strict=True):
            teacher = Teacher(*(read(job, link) for link in stored))
            _add_losses(job, losses, batch, batch.finish(model), teacher, original)
    return _finite(losses)


@contextmanager
def _candidate(job: Job) -> Iterator[int]:
    """Installs the job's envelope, and gives the first block that it changes."""
    decoded = replacements(job.store, job.inputs["envelope"])
    first = first_changed(decoded)
    with job.model.installed(decoded):
        del decoded
        yield first


def _add_losses(
    job: Job, losses: Losses, batch: Batch, hidden: Tensor, teacher: Teacher, original: Head | None = None
) -> None:
    # The last position of a context has no next token. It gets some label, and its NLL is left out.
    nll, kl = job.model.head.losses(hidden, teacher, batch.tokens.roll(-1, 1).flatten())
    if original is not None:
        pairs = zip(teacher.hidden.split(DENSE_ROWS), hidden.split(DENSE_ROWS), strict=True)
        kl = torch.cat([divergence(original.logits(theirs), job.model.head.logits(ours)) for theirs, ours in pairs])
    losses.nll.extend(context_means(nll, batch.tokens, -1))
    losses.kl.extend(context_means(kl, batch.tokens))


def _finite(losses: Losses) -> Losses:
    if not all(map(math.isfinite, losses.kl + losses.nll)):
        raise EveError("the model's logits are not finite with these weights")
    return losses
