"""Scoring a candidate, always as decoded from its envelope."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy

import torch
from torch import Tensor

from eve_runner.engine.kernels.heads import DENSE_ROWS, Head, TeacherPredictions, divergence
from eve_runner.engine.model import Model
from eve_runner.engine.projection import EMBEDDINGS, HEAD
from eve_runner.errors import EveError
from eve_runner.graph.step import Job
from eve_runner.study.operations.batches import Batch, batches, context_means, read
from eve_runner.study.records.candidates import first_changed, replacements
from eve_runner.study.records.stored import Envelope, FreshTeacher, Losses, Targets
from eve_runner.study.steps.parameters import Parameters, ReplicationParameters


def score(job: Job, _: Parameters) -> Losses:
    """Takes the KL over the teacher's categories on calibration data. With no envelope it scores the model itself."""
    targets = job.load("targets", Targets)
    ids, categories = read(job, targets.ids), read(job, targets.categories)
    kl: list[float] = []
    with candidate(job) if "envelope" in job.inputs else nullcontext(0) as first:
        for batch in batches(job, first):
            kl += calibration_kl(job.model, batch, ids[batch.contexts], categories[batch.contexts])
    return _finite(Losses(kl=kl, nll=[]))


def evaluate_teacher(job: Job, _: ReplicationParameters) -> FreshTeacher:
    nll, stored = [], []
    for batch in batches(job, 0):
        teacher = job.model.head.teacher_predictions(batch.finish(job.model))
        nll += fresh_losses(job.model, batch.tokens, teacher.hidden, teacher).nll
        stored.append([job.tx.put_array(part).as_private() for part in teacher])
    return FreshTeacher(job.tx.put_record(_finite(Losses(kl=[], nll=nll))), stored)


def evaluate(job: Job, _: ReplicationParameters) -> Losses:
    """Takes the next-token loss, and the KL over the whole vocabulary, on fresh data."""
    losses, model, original = Losses(kl=[], nll=[]), job.model, original_head(job)
    with candidate(job) as first:
        for batch, stored in zip(batches(job, first), job.load("teacher", FreshTeacher).batches, strict=True):
            teacher = TeacherPredictions(*(read(job, link) for link in stored))
            found = fresh_losses(model, batch.tokens, batch.finish(model), teacher, original)
            losses.nll.extend(found.nll)
            losses.kl.extend(found.kl)
    return _finite(losses)


@contextmanager
def candidate(job: Job) -> Iterator[int]:
    """Installs the job's envelope, and gives the first block that it changes."""
    decoded = replacements(job.store, job.inputs["envelope"])
    first = first_changed(decoded)
    with job.model.installed(decoded):
        del decoded
        yield first


def original_head(job: Job) -> Head | None:
    """Copies the teacher's head if the envelope changes it.

    A head takes its divergence on the premise that the teacher shares it, so a changed one needs the original.
    """
    tables = {it.projection for it in job.load("envelope", Envelope).header.frames} & {str(EMBEDDINGS), str(HEAD)}
    return job.model.head_over(deepcopy(job.model.module(HEAD))) if tables else None


def calibration_kl(model: Model, batch: Batch, ids: Tensor, categories: Tensor) -> list[float]:
    """`ids` and `categories` are the teacher's, for the batch's contexts."""
    student = model.head.categories(batch.finish(model), ids.flatten(0, 1))
    return context_means(divergence(categories.flatten(0, 1).double(), student.double()), batch.tokens)


def fresh_losses(
    model: Model, tokens: Tensor, hidden: Tensor, teacher: TeacherPredictions, original: Head | None = None
) -> Losses:
    # The last position of a context has no next token. It gets some label, and its NLL is left out.
    nll, kl = model.head.losses(hidden, teacher, tokens.roll(-1, 1).flatten())
    if original is not None:
        pairs = zip(teacher.hidden.split(DENSE_ROWS), hidden.split(DENSE_ROWS), strict=True)
        kl = torch.cat([divergence(original.logits(theirs), model.head.logits(ours)) for theirs, ours in pairs])
    return Losses(kl=context_means(kl, tokens), nll=context_means(nll, tokens, -1))


def _finite(losses: Losses) -> Losses:
    if not all(map(math.isfinite, losses.kl + losses.nll)):
        raise EveError("the model's logits are not finite with these weights")
    return losses
