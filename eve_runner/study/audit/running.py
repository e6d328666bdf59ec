"""The course of a study's audit: what is always measured again, what is drawn, and what is said of the rest."""

from collections.abc import Mapping

import msgspec

from eve_runner.errors import InputsMissing
from eve_runner.runs.audit.auditor import Auditor, compute
from eve_runner.runs.audit.findings import AuditReport, Finding, equality
from eve_runner.runs.audit.routes import fitted_here, overridden
from eve_runner.runs.recovery import recover_inputs, recover_model, recover_option_files
from eve_runner.runs.repeating import protocol_differences
from eve_runner.study.audit.fits import Fits
from eve_runner.study.audit.repeating import resolve_again
from eve_runner.study.audit.scores import SHARE, check_scores, draw_contexts
from eve_runner.study.audit.subject import AuditedStudy
from eve_runner.study.audit.teacher import check_targets, check_text, check_weights
from eve_runner.study.operations.decoding import decode
from eve_runner.study.records import selection
from eve_runner.study.records.findings import DECODES, TEACHER
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.lending import lend_envelopes
from eve_runner.study.records.stored import Weights
from eve_runner.study.run import stages
from eve_runner.study.spec.tables import ExecutionTable
from eve_runner.study.steps.parameters import ReplicationParameters
from eve_runner.study.verify.decodability import plugins_that_decode
from eve_store import Link, some_of


def audit_study(auditor: Auditor, link: Link) -> AuditReport:
    run = RecordedStudy(auditor.store, link)
    subject = _open(auditor, run)
    if subject is None:
        return auditor.report(run.trace)
    graph = subject.graph
    auditor.sample.take_whole_if_small(sum(step.cost for step in stages.foreseen(graph, subject.executor, True)))
    lend_envelopes(auditor.store, [it.envelope for it in run.catalog.candidates], auditor.given)
    held = subject.held_envelopes()
    _decode(subject, held)
    if not auditor.passed:  # the scores would be those of other weights
        return auditor.report(run.trace)
    auditor.findings += check_weights(run.weights, auditor.store.load(subject.recompute(graph.weights), Weights))
    auditor.covered.append("the model's parameters, its bytes and the hashes of its targets")

    fits = Fits(subject, held)
    repeated = _refit_withheld(subject, fits, held)
    _measure(subject, held | repeated)
    _repeat_steps(subject, fits, held)
    if auditor.sample.whole and subject.store.has_all(run.teacher.targets):
        _replay(subject, held | repeated)
    auditor.require_same_bits(run.trace, subject.executor.trace())
    auditor.not_excluded.append("attempts that were made in another store, and a choice of text or seed among many")
    return auditor.report(run.trace)


def _measure(subject: AuditedStudy, envelopes: Mapping[str, Link]) -> None:
    """Checks the sampled text, the teacher, and the losses of these envelopes, which are as the run stored them."""
    auditor, run, protocol = subject.auditor, subject.run, subject.protocol
    for terms in (it for it in protocol.windows if it.sha256 is None):
        auditor.findings += check_text(subject, terms)
        auditor.covered.append(f"all {terms.tokens:,} sampled tokens of {terms.id}, against their seed")

    everything = {terms.id: list(range(terms.contexts)) for terms in protocol.fresh}
    contexts = {TEACHER: everything} | draw_contexts(subject, envelopes)
    auditor.findings += check_scores(subject, envelopes, contexts)
    if subject.store.has_all(run.teacher.targets):
        auditor.findings.append(check_targets(subject, auditor.sample.of(range(protocol.calibration.contexts), SHARE)))

    whole = [name for name, chosen in contexts.items() if everything.items() <= chosen.items()]
    auditor.covered.append(f"every fresh context of {some_of(['the teacher', *whole[1:]], 8)}")
    measured = sum(len(it) for name, chosen in contexts.items() if name != TEACHER for it in chosen.values())
    total = len(run.distinct) * sum(terms.contexts for terms in protocol.windows)
    scored = f"{len(contexts) - 1:,} of {len(run.distinct):,} distinct candidates"
    auditor.covered.append(f"{measured:,} of {total:,} losses of one context, from the envelopes of {scored}")
    if not auditor.sample.whole and measured < total:
        auditor.not_excluded.append(
            "a false loss in a context that was not drawn; a change to all the contexts of a mean always shows"
        )


def _open(auditor: Auditor, run: RecordedStudy) -> AuditedStudy | None:
    """Loads the study, unless its inputs give another protocol. No corpus is needed whose tokens are here."""
    store, recorded = auditor.store, run.spec_table()["execution"]
    changes = fitted_here(recorded)
    missing = recover_inputs(store.base, run.provenance, auditor.given).missing
    if missing and all(map(store.has_all, run.result.windows.values())):
        pinned = recover_model(store.base, run.provenance, run.protocol.model, auditor.given)
        recover_option_files(store.base, run.provenance, auditor.given)
        auditor.not_excluded.append(f"that the stored tokens are not the corpus's: {'; '.join(missing)}")
        return AuditedStudy(auditor, run, pinned, msgspec.convert(overridden(recorded, changes), ExecutionTable))
    if missing:
        raise InputsMissing(missing)
    study = resolve_again(store.base, run, auditor.given, changes)
    if paths := protocol_differences(store, run.receipt, study.protocol):
        auditor.findings += [Finding("follows from the spec and its inputs", f"protocol.{it}", 1, 0) for it in paths]
        return None
    for id, window in stages.store_windows(store, study).items():
        auditor.findings.append(equality("tokens of the corpus", id, run.result.windows[id], window))
    auditor.covered.append("the protocol, from the spec and the files that it pins")
    return AuditedStudy(auditor, run, study.pinned, study.spec.execution) if auditor.passed else None


def _decode(subject: AuditedStudy, held: Mapping[str, Link]) -> None:
    """Decodes envelopes in a fresh process, where nothing that a plugin has kept in memory can help it."""
    auditor = subject.auditor
    # Eve's own families keep nothing, and `verify` has just decoded all but the lent envelopes.
    asked = {
        name: link
        for name, link in held.items()
        if auditor.sample.whole
        or not auditor.store.base.has_all(link)
        or plugins_that_decode(subject.run.envelope(name).header.frames)
    }
    if asked:
        measured = compute(subject.workspace, subject.route, decode, ReplicationParameters(replication=""), **asked)
        auditor.findings += [Finding(DECODES, name, max(it), 0) for name, it in measured.errors[DECODES].items()]
    if held:
        auditor.covered.append(f"the weights that {len(held):,} envelope(s) decode to")


def _refit_withheld(subject: AuditedStudy, fits: Fits, held: Mapping[str, Link]) -> dict[str, Link]:
    """Fits the withheld winners again, and a sample of the others. Gives those that came out as recorded."""
    auditor, run = subject.auditor, subject.run
    withheld = [name for name in run.catalog.by_name if name not in held]
    winners = [name for name in selection.selected(run.catalog) if name in withheld]
    others = [name for name in withheld if name not in winners and (auditor.sample.whole or name in run.distinct)]
    chosen = [*winners, *auditor.sample.of(others, SHARE)]
    repeated, similar = {}, []
    for name in chosen:
        envelope = subject.recompute(subject.graph.envelopes[name])
        if fits.is_repeat(name, envelope):
            repeated[name] = envelope
        else:
            auditor.findings += fits.check_candidate(name, envelope)
            similar.append(name)
    if chosen:
        auditor.covered.append(f"{len(chosen):,} withheld candidate(s), fitted again: {some_of(chosen, 8)}")
    if similar:
        auditor.not_excluded.append(
            f"a loss of {some_of(similar, 8)} that is off by less than two fits differ; --input takes its envelope"
        )
    if unseen := [name for name in withheld if name not in chosen and name in run.distinct]:
        auditor.not_excluded.append(f"any false figure of the withheld {some_of(unseen, 8)}; --all fits them again")
    return repeated


def _repeat_steps(subject: AuditedStudy, fits: Fits, held: Mapping[str, Link]) -> None:
    """Repeats steps of each base, so that none is safe to sabotage, of the epochs, and behind each winner."""
    auditor, sample, done, total = subject.auditor, subject.auditor.sample, 0, len(subject.graph.checkpoints)
    for base in subject.protocol.bases:
        steps = fits.base_steps(base.id)
        total += len(steps)
        for step in sample.of(steps, SHARE) if base.id in held else ():
            auditor.findings += fits.check_base(base.id, step)
            done += 1
    entries = {it.name: it for it in subject.protocol.entries() if it.repair and fits.has_inputs(it)}
    epochs = [it for it in entries.values() if it.epoch or sample.whole]
    chosen = sample.of(epochs, SHARE)
    for winner in (entries[name] for name in selection.selected(subject.run.catalog) if name in entries):
        behind = [it for it in epochs if it[:2] == winner[:2] and (it.epoch or 0) <= (winner.epoch or 0)]
        chosen += [] if set(behind) & set(chosen) else sample.of(behind, SHARE)
    for entry in chosen:
        auditor.findings += fits.check_epoch(entry)
    # Where a winner's envelope is at hand and its checkpoints are not, no step can be taken by itself.
    lone = [it.name for it in subject.protocol.entries() if it.repair and it.name in held and it.name not in entries]
    winners = set(selection.selected(subject.run.catalog))
    doubted = sorted(fits.doubted | winners.intersection(lone) | set(sample.of(lone, SHARE)))
    for name in doubted:
        envelope = subject.refit(name)
        auditor.findings += [] if fits.is_repeat(name, envelope) else fits.check_candidate(name, envelope)
    if doubted:
        auditor.covered.append(f"{len(doubted):,} candidate(s), fitted again from the start: {some_of(doubted, 8)}")
    auditor.covered.append(f"{done + len(chosen):,} of {total:,} fitting steps, from their recorded inputs")
    if done + len(chosen) < total and not sample.whole:
        auditor.not_excluded.append("sabotage, or a fit to the test text, in a step that was not computed again")
    auditor.not_excluded.append("a fit that was steered by less than two honest fits differ")


def _replay(subject: AuditedStudy, envelopes: Mapping[str, Link]) -> None:
    """Repeats the check before the freeze, which takes stock transformers' way to the winners' losses."""
    run = subject.run
    winners = {name: run.catalog.by_name[name].losses for name in selection.selected(run.catalog)}
    if winners.keys() <= envelopes.keys():
        replays = subject.graph.audits(run.teacher.targets, envelopes, winners)[1:]
        findings = stages.audit(subject.protocol, run.catalog, subject.executor, replays).findings
        subject.auditor.findings += [Finding(it.check, it.subject, it.measured, it.allowed) for it in findings]
        subject.auditor.covered.append(
            "the winners on calibration data through stock transformers, and both identities"
        )
