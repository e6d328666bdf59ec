"""The audit of the teacher and the selected candidates: transformers' own forward pass, then identities in FP64.

It uses calibration tokens only, takes no next-token loss, and shares no kernel or head with the scores that it checks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from eve_runner.engine.kernels.heads import divergence, split_logits
from eve_runner.graph.step import Job
from eve_runner.study.operations.batches import context_means, read
from eve_runner.study.records.candidates import replacements
from eve_runner.study.records.findings import BRIDGE, GEOMETRY, REPLAYS, TEACHER, TOP_IDS
from eve_runner.study.records.stored import Losses, Measured, Targets, Window
from eve_runner.study.steps.parameters import ReplayParameters

ROWS = 8  # positions at a time, so that their FP64 logits stay in cache


class Identities(NamedTuple):
    """The KL and the errors of both identities, at each position."""

    kl: Tensor
    """Over the teacher's categories."""
    geometry: Tensor
    """How far KL_full is from KL_categories + p(tail) KL_within_the_tail."""
    bridge: Tensor
    """By how much KL_full <= u - 1 - ln u <= R^2 / 8 is broken."""


def replay(job: Job, parameters: ReplayParameters) -> Measured:
    model, span, targets = job.model, slice(*parameters.contexts), job.load("targets", Targets)
    envelopes = {name: job.inputs[f"envelope/{name}"] for name in parameters.candidates}
    decoded = model.keep(
        "replayed",
        (parameters.replication, *envelopes.items()),
        lambda: {name: replacements(job.store, link) for name, link in envelopes.items()},
    )
    tokens = read(job, job.load("window", Window).tokens, span)
    ids, stored = (read(job, link, span).flatten(0, 1).split(ROWS) for link in (targets.ids, targets.categories))

    def logits() -> tuple[Tensor, ...]:
        whole: Tensor = model.network(tokens, use_cache=False).logits
        return whole.flatten(0, 1).split(ROWS)  # type: ignore[no-any-return]

    teacher = logits()
    drift, missed = map(torch.cat, zip(*map(_teacher_errors, teacher, ids, stored), strict=True))
    errors = {REPLAYS: {TEACHER: context_means(drift, tokens)}, TOP_IDS: {TEACHER: context_means(missed, tokens)}}
    for name, weights in decoded.items():
        with model.installed(weights):
            kl, geometry, bridge = map(torch.cat, zip(*map(identities, teacher, logits(), ids), strict=True))
        pairs = zip(context_means(kl, tokens), job.load(f"losses/{name}", Losses).kl[span], strict=True)
        errors[REPLAYS][name] = [abs(replayed - recorded) for replayed, recorded in pairs]
        errors.setdefault(GEOMETRY, {})[name] = [geometry.max().item()]
        errors.setdefault(BRIDGE, {})[name] = [bridge.max().item()]
    return Measured(errors)


def _teacher_errors(logits: Tensor, ids: Tensor, recorded: Tensor) -> tuple[Tensor, Tensor]:
    """Gives for each position the KL from the recorded categories, and the probability that the recorded ids miss."""
    categories, shares = split_logits(logits - logits.amax(-1, keepdim=True), ids), logits.softmax(-1)
    missed = shares.topk(ids.shape[1]).values.sum(-1) - shares.gather(-1, ids).sum(-1)
    return divergence(recorded.double(), categories.double()), missed


def identities(teacher: Tensor, student: Tensor, ids: Tensor) -> Identities:
    """Measures the identities from logits [n, vocabulary] and the teacher's top ids [n, k]."""
    log_p, log_q = (logits.log_softmax(-1, dtype=torch.float64) for logits in (teacher, student))
    error = log_p - log_q
    full = (log_p.exp() * error).sum(-1)

    coarse_p, coarse_q = split_logits(log_p, ids), split_logits(log_q, ids)
    coarse = divergence(coarse_p, coarse_q)
    tail_p, tail_q = coarse_p[:, -1:], coarse_q[:, -1:]
    within = ((log_p - tail_p).scatter_(-1, ids, -torch.inf).exp_() * (error - (tail_p - tail_q))).sum(-1)
    geometry = (full - coarse - tail_p[:, 0].exp() * within).abs()

    spread = error.amax(-1) - error.amin(-1)
    bound = gauge_bound(spread)
    return Identities(coarse, geometry, torch.maximum(full - bound, bound - spread**2 / 8).clamp_min(0))


def gauge_bound(spread: Tensor) -> Tensor:
    """u - 1 - ln u, where u = R / (e^R - 1): the largest KL that logit errors within a range R can cause."""
    log_u = torch.where(spread > 0, (spread / -torch.expm1(-spread)).log() - spread, 0)
    return torch.expm1(log_u) - log_u
