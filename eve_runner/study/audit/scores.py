"""Scoring stored envelopes again on chosen contexts, and holding the recorded losses to what comes out."""

from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from eve_plugins import Array
from eve_runner.engine.kernels.heads import Head, TeacherPredictions
from eve_runner.graph.step import Job
from eve_runner.runs.audit.auditor import compute, job_on
from eve_runner.runs.audit.findings import Finding, gap
from eve_runner.spec.tables import Hardware
from eve_runner.study.audit.subject import AuditedStudy
from eve_runner.study.operations import scoring
from eve_runner.study.operations.batches import batch_of, batch_spans, read
from eve_runner.study.operations.teacher import collect_targets
from eve_runner.study.records.findings import TEACHER
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.selection import selected
from eve_runner.study.records.stored import FreshTeacher, Losses, Targets, Window
from eve_runner.study.records.windows import put_window
from eve_runner.study.steps.parameters import ReplicationParameters, TargetParameters
from eve_store import Link

SHARE = 0.015  # of the contexts of a score, and of the fitting steps
PROBED_CONTEXTS = 6
PAST_ROUNDING = 0.02  # nats: no route in FP32 is this far from another, so none is tried
# Of a calibration KL, where the teacher's top ids are found again: a tie for the last place moves it.
TIED_TOP_SHARE = 0.01

Contexts: TypeAlias = Mapping[str, Mapping[str, list[int]]]
"""By candidate or TEACHER, then by window. Ascending."""


class Score(NamedTuple):
    subject: str
    window: str
    loss: str
    """`kl` or `nll`"""


def draw_contexts(subject: AuditedStudy, envelopes: Mapping[str, Link]) -> dict[str, dict[str, list[int]]]:
    """Draws some of the contexts behind each mean loss, and for a role's winner all the fresh ones."""
    run, calibration = subject.run, subject.protocol.calibration
    originals = {it.name: it.alias_of or it.name for it in run.catalog.candidates}
    winners = {originals[name] for name in selected(run.catalog)}
    # Aliases share one score, so whichever of them is at hand is scored for it.
    scored = {originals[name]: name for name in reversed(originals) if name in envelopes}

    def draw(name: str, window: str, start: int, stop: int) -> list[int]:
        return subject.auditor.sample.of(range(start, stop), SHARE, run.losses(name, window).kl[start:stop])

    contexts = {}
    for original, name in reversed(scored.items()):
        halves = pairwise((0, calibration.train_contexts, calibration.contexts))
        contexts[name] = {calibration.id: [it for half in halves for it in draw(name, calibration.id, *half)]}
        for it in subject.protocol.fresh:
            contexts[name][it.id] = (
                list(range(it.contexts)) if original in winners else draw(name, it.id, 0, it.contexts)
            )
    return contexts


def check_scores(subject: AuditedStudy, envelopes: Mapping[str, Link], contexts: Contexts) -> list[Finding]:
    """Gives a finding for each loss, at the context where it is furthest from the record."""
    own_targets = not subject.store.has_all(subject.run.teacher.targets)
    return _judge(subject, envelopes, contexts, measure(subject, subject.route, envelopes, contexts), own_targets)


def check_repeats(subject: AuditedStudy, again: RecordedStudy, envelopes: Mapping[str, Link]) -> list[Finding]:
    """Sets the recorded losses against a second run's, for the teacher and the candidates that it repeated."""
    protocol = subject.protocol
    contexts = {
        name: {it.id: list(range(it.contexts)) for it in (protocol.fresh if name == TEACHER else protocol.windows)}
        for name in (TEACHER, *envelopes)
    }
    scores = (Score(name, id, loss) for name, asked in contexts.items() for id in asked for loss in ("kl", "nll"))
    measured = {score: values for score in scores if len(values := _recorded(again, score))}
    return _judge(subject, envelopes, contexts, measured, own_targets=True)


def _recorded(run: RecordedStudy, score: Score) -> Array:
    return np.array(getattr(run.losses(None if score.subject == TEACHER else score.subject, score.window), score.loss))


def _judge(
    subject: AuditedStudy,
    envelopes: Mapping[str, Link],
    contexts: Contexts,
    found: Mapping[Score, Array],
    own_targets: bool,
) -> list[Finding]:
    """Where a loss is past the tolerance, a few contexts go by a second route too, which shows what rounding does."""
    findings: dict[Score, Finding] = {}
    probed: dict[str, dict[str, list[int]]] = {}
    for score, measured in found.items():
        name, window, loss = score
        recorded = _recorded(subject.run, score)
        gaps = np.nan_to_num(np.abs(recorded[contexts[name][window]] - measured), nan=np.inf, posinf=np.inf)
        allowed = np.full(len(gaps), subject.standard.audit)
        if window == subject.protocol.calibration.id and own_targets:
            allowed += TIED_TOP_SHARE * measured
        at = int((gaps - allowed).argmax())
        context = contexts[name][window][at]
        finding = findings[score] = Finding(
            f"{loss.upper()} on {window}", f"{name}, context {context}", float(gaps[at]), float(allowed[at])
        )
        if not finding.passed and (finding.measured < PAST_ROUNDING or not subject.is_single_precision):
            others = probed.setdefault(name, {}).get(window, range(min(PROBED_CONTEXTS - 1, len(recorded))))
            probed[name][window] = sorted({*others, context})
    if probed:
        ours, theirs = (measure(subject, route, envelopes, probed) for route in (subject.route, subject.second_route))
        findings |= {
            score: findings[score].allowing(gap(ours[score], theirs[score])) for score in findings.keys() & ours
        }
    return list(findings.values())


def measure(
    subject: AuditedStudy, route: Hardware, envelopes: Mapping[str, Link], contexts: Contexts
) -> dict[Score, Array]:
    """Scores the envelopes. Each is decoded once, and the teacher sees each context once."""
    progress = subject.auditor.progress
    progress.expect({f"scoring {name}": sum(map(len, asked.values())) for name, asked in contexts.items()})
    progress.update(f"scoring {TEACHER}", 0.0)
    ids = dict.fromkeys(id for asked in contexts.values() for id in asked)
    parts = {
        id: _Part(subject, route, id, [it for asked in contexts.values() for it in asked.get(id, ())]) for id in ids
    }
    measured = {
        Score(TEACHER, id, "nll"): parts[id].teacher_nll(chosen) for id, chosen in contexts.get(TEACHER, {}).items()
    }
    progress.finish(f"scoring {TEACHER}", computed=True)
    for name in (name for name in contexts if name != TEACHER):
        progress.update(f"scoring {name}", 0.0)
        with job_on(subject.workspace, route, {"envelope": envelopes[name]}) as job:
            original = scoring.original_head(job)
            with scoring.candidate(job):
                for id, chosen in contexts[name].items():
                    found = list(parts[id].losses(job, chosen, original))
                    for loss in ("kl", "nll") if found[0].nll else ("kl",):
                        measured[Score(name, id, loss)] = np.concatenate([getattr(it, loss) for it in found])
        progress.finish(f"scoring {name}", computed=True)
    return measured


class _Part:
    """Some contexts of a window, with the teacher's predictions for them."""

    def __init__(self, subject: AuditedStudy, route: Hardware, id: str, contexts: list[int]) -> None:
        self._store, self._contexts = subject.store, sorted(set(contexts))
        run, workspace = subject.run, subject.workspace
        self._tokens = subject.store.read_tensor(subject.store.load(run.result.windows[id], Window).tokens)
        self._tokens = self._tokens[self._contexts]
        with subject.store.transaction() as tx:
            window = tx.put_record(put_window(tx, self._tokens.numpy(), public=False))
        self._teacher: FreshTeacher | list[Tensor]
        if id != run.protocol.calibration.id:
            self._teacher = compute(
                workspace, route, scoring.evaluate_teacher, ReplicationParameters(replication=""), window=window
            )
        elif subject.store.has_all(run.teacher.targets):
            self._teacher = [
                it[self._contexts] for it in self._arrays(subject.store.load(run.teacher.targets, Targets))
            ]
        else:
            teaching = TargetParameters(top=run.protocol.top)
            self._teacher = self._arrays(compute(workspace, route, collect_targets, teaching, window=window))

    def teacher_nll(self, contexts: list[int]) -> Array:
        assert isinstance(self._teacher, FreshTeacher)
        nll: Array = np.array(self._store.load(self._teacher.losses, Losses).nll)
        return nll[np.searchsorted(self._contexts, contexts)]

    def losses(self, job: Job, contexts: list[int], original: Head | None) -> Iterator[Losses]:
        """Scores whatever weights are installed, a batch at a time."""
        model, size, length = job.model, batch_spans(self._tokens)[0].stop, self._tokens.shape[1]
        asked = np.searchsorted(self._contexts, contexts).tolist()
        if not isinstance(self._teacher, FreshTeacher):
            for places in torch.tensor(asked).split(size):
                batch = batch_of(model, self._tokens[places].to(model.device))
                ids, categories = (it[places].to(model.device) for it in self._teacher)
                yield Losses(kl=scoring.calibration_kl(model, batch, ids, categories), nll=[])
            return
        for number, group in groupby(asked, lambda place: place // size):  # as the teacher's predictions are stored
            places = torch.tensor(list(group))
            batch = batch_of(model, self._tokens[places].to(model.device))
            rows = ((places % size)[:, None] * length + torch.arange(length)).flatten()
            teacher = TeacherPredictions(*(read(job, link)[rows] for link in self._teacher.batches[number]))
            yield scoring.fresh_losses(model, batch.tokens, batch.finish(model), teacher, original)

    def _arrays(self, targets: Targets) -> list[Tensor]:
        return [self._store.read_tensor(link) for link in (targets.ids, targets.categories)]
