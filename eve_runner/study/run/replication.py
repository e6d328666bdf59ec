"""The once-only rules: each stage is claimed before its work, and no replication is ever done over."""

import shlex
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path

import msgspec

from eve_runner.errors import Refused
from eve_runner.graph.divergence import differing_paths
from eve_runner.runs.provenance import put_code
from eve_runner.study.records import moves
from eve_runner.study.records.attempts import began_after, beginnings
from eve_runner.study.records.stored import Commitment, Freeze, Move, RecordedFinding
from eve_runner.study.run.stages import COMMITTED
from eve_runner.study.spec.tables import STAGES, Stage
from eve_store import Journal, JournalEntry, Link, Record, Store, escape_name, some_of


class Replication:
    def __init__(self, store: Store, study: str, name: str, spec_path: Path | None = None) -> None:
        self.store, self.study, self.name = store, study, name
        self.ref = f"runs/{escape_name(study)}/{escape_name(name)}"
        self.last: Link | None = None
        """The result entry of the last stage passed."""
        self.is_moving = False
        """Whether this process's commitment is not the one in force, and the journal has yet to say so."""
        self.carried: dict[str, moves.FinishedStage] = {}
        """The stages that ended under an earlier commitment."""
        self._in_force: Link | None = None
        self._findings: list[RecordedFinding] = []
        self._journal = Journal(store, study, name)
        self._spec_path = spec_path

    def admit(self, protocol: Record, commitment: Commitment, resume: bool) -> Link | None:
        """Refuses a run that the journal does not allow. Gives the receipt of a finished one. Writes nothing."""
        receipt, self._commitment = self.store.refs.get(self.ref), commitment
        if journal := self._entries():
            self._in_force = moves.in_force(self.store, journal)
            self._admit_changes(protocol, self.store.load(self._in_force, Commitment), bool(receipt), resume)
        elif receipt:
            raise Refused(f"{self.ref} exists and is not a run of this study. {self._start_another()}")
        if receipt is None:
            self.store.refs.refuse_if_taken(self.ref)
            for stage in STAGES:
                if self._journal.entries(stage) and not self._finished(stage) and not resume:
                    raise Refused(self._unfinished(stage))
            self.carried = (moves.finished_stages if self.is_moving else moves.carried_stages)(self.store, journal)
        return receipt

    def frozen_threads(self) -> dict[str, int] | None:
        """Gives the threads that the freeze fixed for each stage, which hold whatever cores this machine has."""
        if not self._finished("freeze"):
            return None
        return self.store.load(self._journal.entries("freeze")[-1][1].evidence, Freeze).threads

    def check_move(self, findings: Iterable[RecordedFinding]) -> None:
        """Refuses to go on under another commitment at the first finding that fails. Writes to no journal."""
        for it in findings:
            if not it.passed:
                raise Refused(
                    f"{self._title} cannot go on here, since {it.subject} no longer {it.check}: it is off by "
                    f"{it.measured:.3g}, where {it.allowed:.3g} is allowed. Resume it with the code and on the "
                    f"processor that it had. {self._start_another()}"
                )
            self._findings.append(it)

    def stage(
        self, stage: Stage, opening: Callable[[], Record] | None, work: Callable[[], Record] | None, resume: bool
    ) -> Link:
        """Does a stage under its journal, and gives its evidence. Without an `opening` it starts with the commitment.

        A finished stage is gone through again, from the memo, and must arrive at the evidence that it recorded.
        With no `work`, that evidence is taken as it is.
        """
        entries = self._journal.entries(stage)
        if entries and entries[-1][1].event == "result":
            self.last, recorded = entries[-1]
            if work and self._put(work()).id != recorded.evidence.id:
                raise Refused(f"the {stage} stage of {self._title} recorded another result. {self._start_another()}")
            return recorded.evidence
        if not entries:
            self._in_force = self._in_force or self._put_commitment()
            first = self._put(opening()) if opening else self._in_force
            self._journal.start(stage, first, [self.last] if self.last else self.earlier_attempts())
        elif not resume:
            raise Refused(self._unfinished(stage))
        if self.is_moving:
            self._in_force, self.is_moving = self._put_commitment(), False
            self._journal.resume(stage, self._put(Move(self._in_force, self._findings)))
        elif entries:
            self._journal.resume(stage, entries[0][1].evidence)
        assert work is not None
        link = self._put(work())
        self.last = self._journal.finish(stage, link)
        return link

    def earlier_attempts(self) -> list[Link]:
        """Gives the last entry of every other replication, but for those whose links show that they began later."""
        firsts = beginnings(self.store, self.study)
        names = [it for it in Journal.replications(self.store, self.study) if it != self.name]
        journals = [
            Journal(self.store, self.study, name)
            for name in names
            if not (name in firsts and self.name in began_after(self.store, firsts[name]))
        ]
        return [[link for stage in STAGES for link, _ in journal.entries(stage)][-1] for journal in journals]

    def _admit_changes(self, protocol: Record, earlier: Commitment, is_complete: bool, resume: bool) -> None:
        changed = moves.changes(earlier, self._commitment)
        if changed.spec:
            theirs, ours = map(msgspec.json.decode, (self.store.read(earlier.protocol), msgspec.json.encode(protocol)))
            paths = [*differing_paths(theirs, ours, "protocol"), *(it for it in changed.paths if it != "protocol")]
            state = "has been evaluated" if self._finished("evaluate") else "has started"
            raise self._differs(state, paths or changed.spec, self._start_another())
        if is_complete:  # nothing will be computed, so it may be looked at on any machine
            if code := [it for it in changed.software if it.startswith("code")]:
                raise self._differs("has been evaluated", code, f"`eve inspect` shows it. {self._start_another()}")
        elif changed.paths and self._finished("evaluate"):
            way = f"Run it again where it was evaluated, to write its receipt. {self._start_another()}"
            raise self._differs("has been evaluated", changed.paths, way)
        elif changed.software and self._finished("freeze"):
            way = f"A freeze binds the code that computes, so evaluate it with that code. {self._start_another()}"
            raise self._differs("is frozen", changed.software, way)
        elif changed.paths and not resume:
            way = f"To go on here, provided that what it recorded still scores as recorded:\n  {self._resuming()}"
            raise self._differs("has started", changed.paths, way)
        else:
            self.is_moving = bool(changed.paths)

    def _differs(self, state: str, paths: list[str], way_forward: str) -> Refused:
        return Refused(f"{self._title} {state}, and this run differs in {some_of(paths, 8)}. {way_forward}")

    def _entries(self) -> list[JournalEntry]:
        return [entry for stage in STAGES for _, entry in self._journal.entries(stage)]

    def _put_commitment(self) -> Link:
        with self.store.transaction() as tx:
            source = put_code(tx, COMMITTED, self._commitment.code)
            return tx.put_record(msgspec.structs.replace(self._commitment, source=source))

    @property
    def _title(self) -> str:
        return f"the replication {self.name!r} of {self.study}"

    def _finished(self, stage: Stage) -> bool:
        return any(entry.event == "result" for _, entry in self._journal.entries(stage))

    def _put(self, record: Record) -> Link:
        with self.store.transaction() as tx:
            return tx.put_record(record)

    def _unfinished(self, stage: Stage) -> str:
        carry_on = self._resuming()
        return (
            f"the {stage} stage of {self._title} started and has no result. Unless it is still running:\n  {carry_on}"
        )

    def _resuming(self) -> str:
        return self._command("--replication", self.name, "--resume")

    def _start_another(self) -> str:
        command = self._command("--replication", unused_name(self.store, self.study, "retry"))
        return f"A journal is never done over; start a new replication, which reuses what it can:\n  {command}"

    def _command(self, *options: str) -> str:
        elsewhere = [] if self.store.path == Store.find().path else ["--store", str(self.store.path)]
        return shlex.join(["eve", "run", str(self._spec_path or "SPEC"), *options, *elsewhere])


def unused_name(store: Store, study: str, stem: str) -> str:
    taken = Journal.replications(store, study)
    return next(name for number in count(1) if (name := f"{stem}-{number}") not in taken)
