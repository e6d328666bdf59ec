"""Running a recorded study again, as a replication of its own that takes nothing from the memo."""

from collections.abc import Iterator

from eve_runner.graph.divergence import first_divergent_step
from eve_runner.graph.executor import Executor
from eve_runner.runs.audit.auditor import Auditor
from eve_runner.runs.audit.findings import Finding
from eve_runner.runs.kind import Repetition
from eve_runner.runs.outcomes import Reproduction, Run
from eve_runner.runs.verdicts import graded, identical, owed_bits
from eve_runner.study.audit.equivalence import Standard, compare_fits, compare_winners
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.lending import lend_envelopes
from eve_runner.study.run.replication import unused_name
from eve_runner.study.run.running import Request, run_study
from eve_runner.study.steps.resolution import Study
from eve_store import Link, some_of


def repeat_study(study: Study, executor: Executor, link: Link) -> Run:
    """Takes over the recorded run's sampled text, which `grade_study` checks."""
    store = executor.workspace.store
    run = RecordedStudy(store, link)
    replication = unused_name(store, run.receipt.name, "reproduction")
    return run_study(study, executor, Request(replication=replication, reproduces=link, windows=_sampled(run)))


def _sampled(run: RecordedStudy) -> dict[str, Link]:
    return {terms.id: run.result.windows[terms.id] for terms in run.protocol.windows if terms.sha256 is None}


def grade_study(study: Study, repetition: Repetition) -> Reproduction:
    auditor, recorded, repeated, ref, executor = repetition
    run, again = RecordedStudy(auditor.store, recorded), RecordedStudy(auditor.store.base, repeated)
    same = again.receipt.result.id == run.receipt.result.id
    if same and not _sampled(run):
        return identical("exact", ref)

    findings = list(_second_look(auditor, run, again, study, executor, same))
    passed = all(finding.passed for finding in findings)
    if same and passed:
        return identical("exact", ref)
    owed = None if same else owed_bits(run.trace, again.trace)
    notes = [f"not excluded: {it}" for it in auditor.not_excluded]
    verdict = "equivalent" if passed and not owed else "differs"
    return graded(
        verdict, verdict == "equivalent", ref, findings, notes, first_divergent_step(run.trace, again.trace), owed
    )


def _second_look(
    auditor: Auditor, run: RecordedStudy, again: RecordedStudy, study: Study, executor: Executor, same: bool
) -> Iterator[Finding]:
    """Checks what the second run took over from the first, and each figure that it did not repeat to the bit."""
    from eve_runner.study.audit import scores, teacher
    from eve_runner.study.audit.subject import AuditedStudy

    subject = AuditedStudy(auditor, run, study.pinned, study.spec.execution)
    subject.workspace.share_model(executor.workspace)
    for terms in (it for it in run.protocol.windows if it.sha256 is None):
        yield from teacher.check_text(subject, terms)
    if same:
        return
    yield from teacher.check_weights(run.weights, again.weights, run.execution.dtype == again.execution.dtype)
    standard = Standard.of(run.protocol, auditor.tolerances)
    for name, candidate in again.catalog.by_name.items():
        losses = {terms.id: again.losses(name, terms.id) for terms in run.protocol.windows}
        yield from compare_fits(run, name, candidate.bytes, losses, standard)
    yield from compare_winners(run.catalog, again.catalog, standard)

    # Those tolerances are for other weights. The same weights must give the same losses.
    lend_envelopes(auditor.store, [it.envelope for it in run.catalog.candidates], auditor.given)
    repeated = [name for name in run.distinct if run.envelope(name).state == again.envelope(name).state]
    envelopes = subject.held_envelopes() | {name: again.catalog.by_name[name].envelope for name in repeated}
    yield from scores.check_repeats(subject, again, {name: envelopes[name] for name in repeated})
    if others := {name: envelopes[name] for name in run.distinct if name in envelopes and name not in repeated}:
        yield from scores.check_scores(subject, others, scores.draw_contexts(subject, others))
    if unseen := [name for name in run.distinct if name not in envelopes]:
        auditor.not_excluded.append(
            f"a loss of the withheld {some_of(unseen, 8)} that is off by less than two fits differ"
        )
