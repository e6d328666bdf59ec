"""The audit of the teacher and the selected candidates: transformers' own forward pass, then identities in FP64.

It uses calibration tokens only, takes no next-token loss, and shares no kernel or head with the scores that it checks.
"""

from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from eve_runner.engine.heads import divergence, split_logits
from eve_runner.graph.step import Job
from eve_runner.study.candidates import replacements
from eve_runner.study.findings import BRIDGE, GEOMETRY, REPLAYS, TEACHER, TOP_IDS
from eve_runner.study.operations.batches import batch_spans, context_means, read, window_tokens
from eve_runner.study.parameters import Replaying
from eve_runner.study.records import Losses, Measured, Targets

ROWS = 8  # positions at a time, so that their FP64 logits stay in cache


class Identities(NamedTuple):
    """For each position."""

    kl: Tensor
    """Over the teacher's categories."""
    geometry: Tensor
    """How far KL_full is from KL_categories + p(tail) KL_within_the_tail."""
    bridge: Tensor
    """By how much KL_full <= u - 1 - ln u <= R^2 / 8 is broken."""


def replay(job: Job, parameters: Replaying) -> Measured:
    model, tokens, targets = job.model, window_tokens(job), job.load("targets", Targets)
    decoded = {name: replacements(job.store, job.inputs[f"envelope/{name}"]) for name in parameters.candidates}
    drift, missed = [], []
    found: dict[str, list[Identities]] = {name: [] for name in decoded}
    for span in batch_spans(tokens):
        job.report(span.start / len(tokens))
        ids, stored = (read(job, link, span).flatten(0, 1).split(ROWS) for link in (targets.ids, targets.categories))
        teacher = model.network(tokens[span], use_cache=False).logits.flatten(0, 1).split(ROWS)
        for logits, chosen, recorded in zip(teacher, ids, stored, strict=True):
            categories = split_logits(logits - logits.amax(-1, keepdim=True), chosen).double()
            drift.append(divergence(recorded.double(), categories))
            shares = logits.softmax(-1)
            missed.append(shares.topk(chosen.shape[1]).values.sum(-1) - shares.gather(-1, chosen).sum(-1))
        for name, weights in decoded.items():
            with model.installed(weights):
                student = model.network(tokens[span], use_cache=False).logits.flatten(0, 1).split(ROWS)
            found[name] += map(identities, teacher, student, ids)

    errors = {REPLAYS: {TEACHER: torch.cat(drift).mean().item()}, TOP_IDS: {TEACHER: torch.cat(missed).mean().item()}}
    for name, parts in found.items():
        kl, geometry, bridge = (torch.cat(column) for column in zip(*parts, strict=True))
        pairs = zip(context_means(kl, tokens), job.load(f"losses/{name}", Losses).kl, strict=True)
        errors[REPLAYS][name] = fmean(abs(replayed - recorded) for replayed, recorded in pairs)
        errors.setdefault(GEOMETRY, {})[name] = geometry.max().item()
        errors.setdefault(BRIDGE, {})[name] = bridge.max().item()
    return Measured(errors)


def identities(teacher: Tensor, student: Tensor, ids: Tensor) -> Identities:
    """From logits [n, vocabulary] and the teacher's top ids [n, k]."""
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
