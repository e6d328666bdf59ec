"""What `eve-store verify` derives again from a study's evidence. Loads no torch, and trusts no stated figure."""

from collections.abc import Iterator
from functools import cached_property

import msgspec

from eve_runner.eeb1.envelope import read_envelope
from eve_runner.graph.code import RUNNER
from eve_runner.graph.trace import Trace
from eve_runner.inputs.tokenizer import token_hash
from eve_runner.runs.checks import require, require_source
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.receipt import code_that_ran
from eve_runner.study.records import moves, selection, stored, windows
from eve_runner.study.records.attempts import check_attempts
from eve_runner.study.records.findings import findings_owed
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.history import history, opening, outcome
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.spec.tables import STAGES
from eve_runner.study.verify.decodability import Decoder
from eve_runner.study.verify.exposure import check_exposure
from eve_runner.study.verify.moves import check_moves
from eve_runner.study.verify.spec import check_pins, check_spec
from eve_runner.study.verify.steps import check_steps
from eve_store import Check, CheckContext, JournalEntry, Link, Reader, Withheld, run_check


def check_study(context: CheckContext, link: Link) -> Iterator[Check]:
    study = _Evidence(context.store, link)
    yield run_check("step outputs", lambda: check_steps(context.store, study.receipt, study.result))
    for name, check in {
        "spec": lambda: check_spec(RecordedStudy(context.store, link)),
        "pins": lambda: check_pins(RecordedStudy(context.store, link)),
        "catalog complete": study.complete,
        "paid bytes": study.paid_bytes,
        "envelopes": study.envelopes,
        "aliases": study.aliases,
        "mean losses": study.mean_losses,
        "admission": study.admission,
        "role selection": study.roles,
        "audit": study.audit,
        "stage order": study.stage_order,
        "moves": lambda: check_moves(RecordedStudy(context.store, link), study.journal),
        "freeze before evaluation": study.freeze,
        "evaluation complete": study.evaluation,
        "disjoint windows": study.disjoint,
        "window tokens": study.tokens,
    }.items():
        yield run_check(name, check)
    yield run_check(
        "attempts", lambda: check_attempts(context.store, study.receipt, study.journal[0], context.whole_store)
    )
    yield run_check("seen before", lambda: check_exposure(context.store, study.journal, context.whole_store))


class _Evidence:
    def __init__(self, store: Reader, link: Link) -> None:
        self.store = store
        self.receipt = store.load(link, stored.StudyReceipt)
        self.protocol = store.load(self.receipt.protocol, StudyProtocol)
        self.result = store.load(self.receipt.result, stored.StudyResult)
        self.catalog = store.load(self.result.catalog, stored.Catalog)

    @cached_property
    def derived(self) -> stored.Catalog:
        envelopes = {it.name: it.envelope for it in self.catalog.candidates}
        losses = {it.name: it.losses for it in self.catalog.candidates}
        return selection.build_catalog(self.store, self.protocol, envelopes, losses)

    @cached_property
    def journal(self) -> list[JournalEntry]:
        return history(self.store, self.receipt.journal)

    def complete(self) -> str:
        expected = list(self.protocol.entries())
        found = [(it.base, it.repair, it.epoch, it.name) for it in self.catalog.candidates]
        missing = [entry.name for entry in expected if (*entry, entry.name) not in found]
        require(not missing, f"the catalog lacks {', '.join(missing)}")
        require(found == [(*it, it.name) for it in expected], "the catalog holds what the protocol does not call for")
        bases, repairs = (self.store.load(outcome(self.journal, it), stored.Built) for it in ("bases", "repairs"))
        listed = {it.name: it.envelope for it in self.catalog.candidates}
        require(bases.envelopes | repairs.envelopes == listed, "the catalog's envelopes are not the journal's")
        require(repairs.checkpoints.keys() == listed.keys() - bases.envelopes.keys(), "a checkpoint was not kept")
        return f"all {len(bases.envelopes)} bare bases and {len(repairs.checkpoints)} checkpoints are there"

    def paid_bytes(self) -> str:
        bases = {base.id: base.method for base in self.protocol.bases}
        repairs = {repair.id: repair for repair in self.protocol.repairs}
        for candidate in self.catalog.candidates:
            envelope = self.store.load(candidate.envelope, stored.Envelope)
            sizes = {candidate.bytes, envelope.size, envelope.header.size}
            require(len(sizes) == 1, f"{candidate.name} costs {envelope.header.size} bytes, not {candidate.bytes}")
            expected = []
            for target in self.protocol.targets:
                methods = {"quantizer": bases[candidate.base]}
                repair = repairs.get(candidate.repair or "")
                if repair and repair.covers(target) and not repair.retunes:
                    methods["repair"] = repair.method
                shape = self.protocol.model.dimensions.shape(target.name)
                expected += [(str(target), kind, it.family, it.wire_version, shape) for kind, it in methods.items()]
            frames = [(it.projection, it.kind, it.family, it.wire_version, it.shape) for it in envelope.header.frames]
            tables = (expected[0][0], "tables", *expected[0][2:])
            frames = frames[1:] if frames[:1] == [tables] else frames
            require(frames == expected, f"the frames of {candidate.name} are not those that the protocol calls for")
        return "each cost is the sum of its envelope's header, frames and checksum, and no projection is left out"

    def envelopes(self) -> str:
        decoder = Decoder(code_that_ran(self.store.load(self.receipt.trace, Trace)))
        for candidate in self.catalog.candidates:
            envelope = self.store.load(candidate.envelope, stored.Envelope)
            try:
                header, pieces = read_envelope(self.store.read_bytes(envelope.data))
            except Withheld:
                decoder.set_aside(candidate.name, "is private and not here")
                continue
            require(header == envelope.header, f"the envelope of {candidate.name} has another header than recorded")
            decoder.hold(candidate.name, pieces, envelope.state)
        decoder.require_all_checked()
        return f"{len(self.catalog.candidates)} decode strictly, to the recorded weights"

    def aliases(self) -> str:
        self._agree("alias_of", "losses")
        return f"{sum(bool(it.alias_of) for it in self.catalog.candidates)} share the weights and the score of another"

    def mean_losses(self) -> str:
        for candidate in self.catalog.candidates:
            count = len(self.store.load(candidate.losses, stored.Losses).kl)
            require(count == self.protocol.calibration.contexts, f"{candidate.name} was scored on {count} contexts")
        self._agree("train_kl", "development_kl")
        return "train and development KL are the means over their contexts"

    def admission(self) -> str:
        self._agree("admitted")
        return f"{sum(not it.admitted for it in self.catalog.candidates)} checkpoints are worse than their epoch zero"

    def roles(self) -> str:
        require(
            self.catalog.choices == self.derived.choices, f"the rule gives {self.derived.roles}, caps and bests too"
        )
        return ", ".join(f"{role}: {winner}" for role, winner in self.catalog.roles.items()) or "there are no roles"

    def audit(self) -> str:
        findings = self.store.load(self.result.audit, stored.Audit).findings
        made = [(it.check, it.subject, it.allowed) for it in findings]
        require(made == list(findings_owed(self.protocol, self.catalog)), "it is not the audit that the protocol asks")
        for finding in findings:
            require(finding.passed, f"{finding.subject} did not pass: {finding.check}")
        return f"{len(findings)} recorded findings are within tolerance; `eve audit` measures them again"

    def stage_order(self) -> str:
        events = [(it.stage, it.event) for it in self.journal if it.event != "resume"]
        expected = [(stage, event) for stage in STAGES for event in ("start", "result")]
        require(events == expected, "the journal does not hold the eight stages, once each and in order")
        owners = {(it.name, it.replication) for it in self.journal}
        require(owners == {(self.receipt.name, self.receipt.replication)}, "the journal is another replication's")
        for at, entry in enumerate(self.journal[1:], 1):
            if entry.event == "start" and entry.stage != "evaluate":
                kept = entry.evidence == moves.in_force(self.store, self.journal[:at])
                require(kept, "the stages started under different commitments")
        protocols = {self.store.load(self.journal[0].evidence, stored.Commitment).protocol, self.result.protocol}
        require(protocols == {self.receipt.protocol}, "the run started under another protocol")
        result = self.result
        stated = {"teacher": result.teacher, "selection": result.catalog, "audit": result.audit}
        for stage in STAGES:
            journaled = outcome(self.journal, stage)
            require(stated.get(stage, journaled) == journaled, f"the result is not the journal's at the {stage} stage")
        require(self._inputs.windows == result.windows, "the result's windows are not the journal's")
        require(self.receipt.label != "original" or not self.receipt.attempts, "a retry is labelled as an original")
        return f"eight stages, {len(self.journal) - len(events)} resumed, after {len(self.receipt.attempts)} attempts"

    def freeze(self) -> str:
        exposure = self.store.load(opening(self.journal, "evaluate"), stored.Exposure)
        links = {self.receipt.freeze, outcome(self.journal, "freeze"), exposure.freeze}
        require(len(links) == 1, "the evaluation did not start against the journal's freeze")
        require(exposure.inputs == outcome(self.journal, "inputs"), "the evaluation announced other tokens")
        freeze = self.store.load(self.receipt.freeze, stored.Freeze)
        frozen = self.store.load(
            moves.finished_stages(self.store, self.journal)["freeze"].commitment, stored.Commitment
        )
        expected = {
            "protocol": self.receipt.protocol,
            "catalog": self.result.catalog,
            "roles": self.catalog.roles,
            "bytes": {it.name: it.bytes for it in self.catalog.candidates},
            "tokens": {id: window.sha256 for id, window in self._windows.items()},
            "code": frozen.code,
        }
        for field, value in expected.items():
            require(getattr(freeze, field) == value, f"what was frozen differs from the result in its {field}")
        require(outcome(self.journal, "evaluate") == self.result.evaluation, "the evaluation is not the journal's")
        if frozen.source and (part := frozen.source.get(frozen.code[RUNNER])):
            provenance = self.store.load(self.receipt.provenance, Provenance)
            require_source(self.store, provenance, RUNNER, frozen.code[RUNNER], part)
        return f"the one evaluation started after the freeze {self.receipt.freeze.id}, and against it"

    def evaluation(self) -> str:
        evaluated = self.store.load(self.result.evaluation, stored.Evaluation).windows
        require(evaluated.keys() == {it.id for it in self.protocol.fresh}, "the windows are not the protocol's")
        for terms in self.protocol.fresh:
            links = evaluated[terms.id].candidates
            require(links.keys() == self.catalog.by_name.keys(), f"not every candidate was evaluated on {terms.id}")
            counts = {len(self.store.load(evaluated[terms.id].teacher, stored.Losses).nll)}
            for candidate in self.catalog.candidates:
                shared = links[candidate.name] == links[candidate.alias_of or candidate.name]
                require(shared, f"{candidate.name} does not share the score of {candidate.alias_of}")
                losses = self.store.load(links[candidate.name], stored.Losses)
                counts |= {len(losses.kl), len(losses.nll)}
            require(counts == {terms.contexts}, f"a score does not cover the {terms.contexts} contexts of {terms.id}")
        return "every candidate has a loss for every fresh context"

    def disjoint(self) -> str:
        calibration, texts = self.protocol.calibration, self._inputs.texts
        ours, known = windows.place(calibration, texts.get(calibration.id)), self._windows[calibration.id]
        for terms in self.protocol.windows:
            require(terms.sha256 in (None, self._windows[terms.id].sha256), f"{terms.id} is not the pinned window")
        for fresh in self.protocol.fresh:
            theirs, window = windows.place(fresh, texts.get(fresh.id)), self._windows[fresh.id]
            shared = len(set(known.fingerprints) & set(window.fingerprints))
            overlaps = (ours and theirs and ours.shared(theirs)) or shared > fresh.allow_shared_tokens
            require(not overlaps and window.sha256 != known.sha256, f"{fresh.id} overlaps calibration")
        return "by their offsets and fingerprints"

    def tokens(self) -> str:
        tokens = {id: self.store.read_array(window.tokens) for id, window in self._windows.items()}
        for terms in self.protocol.windows:
            ids, window = tokens[terms.id], self._windows[terms.id]
            found = (ids.shape, token_hash(ids), windows.fingerprints(ids))
            stated = ((terms.contexts, terms.context), window.sha256, window.fingerprints)
            require(found == stated, f"the tokens of {terms.id} do not have their shape, hash or fingerprints")
        for fresh in self.protocol.fresh:
            shared = windows.shared_tokens(tokens[self.protocol.calibration.id], tokens[fresh.id])
            require(shared <= fresh.allow_shared_tokens, f"{fresh.id} shares {shared} tokens with calibration")
        return "they have their hashes, and no fresh window shares more with calibration than the protocol allows"

    @cached_property
    def _inputs(self) -> stored.Inputs:
        return self.store.load(outcome(self.journal, "inputs"), stored.Inputs)

    @cached_property
    def _windows(self) -> dict[str, stored.Window]:
        return {id: self.store.load(link, stored.Window) for id, link in self.result.windows.items()}

    def _agree(self, *fields: str) -> None:
        for candidate in self.derived.candidates:
            for field in fields:
                stated, derived = getattr(self.catalog.by_name[candidate.name], field), getattr(candidate, field)
                require(
                    stated == derived, f"{field} of {candidate.name} is {msgspec.to_builtins(derived)}, not as stated"
                )
