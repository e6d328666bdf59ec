"""The once-only rules: each stage is claimed before its work, and no replication is ever done over."""

import shlex
from collections.abc import Callable
from itertools import count
from pathlib import Path

import msgspec

from eve_runner.errors import Refused
from eve_runner.graph.divergence import differing_paths
from eve_runner.study.records.attempts import began_after, beginnings
from eve_runner.study.records.stored import Commitment
from eve_runner.study.spec.tables import STAGES, Stage
from eve_store import Journal, Link, Record, Store, escape_name, link_to, some_of


class Replication:
    def __init__(self, store: Store, study: str, name: str, spec_path: Path | None = None) -> None:
        self.store, self.study, self.name = store, study, name
        self.ref = f"runs/{escape_name(study)}/{escape_name(name)}"
        self.last: Link | None = None
        """The result entry of the last stage passed."""
        self._journal = Journal(store, study, name)
        self._spec_path = spec_path

    def admit(self, protocol: Record, commitment: Commitment, resume: bool) -> Link | None:
        """Refuses a run that the journal does not allow. Gives the receipt of a finished one. Writes nothing."""
        receipt = self.store.refs.get(self.ref)
        if started := self._journal.entries(STAGES[0]):
            earlier = self.store.load(started[0][1].evidence, Commitment)
            ours, theirs = (msgspec.to_builtins(it) for it in (commitment, earlier))
            ours["protocol"] = msgspec.json.decode(msgspec.json.encode(protocol))
            theirs["protocol"] = msgspec.json.decode(self.store.read(earlier.protocol))
            if receipt:  # nothing will be computed, so it may be looked at on any machine
                ours["environment"] = theirs["environment"]
            if changed := list(differing_paths(theirs, ours)):
                listed = some_of(changed, 8)
                state = "has been evaluated" if self._finished("evaluate") else "has started"
                raise Refused(f"{self._title} {state}, and this run differs in {listed}. {self._start_another()}")
        elif receipt:
            raise Refused(f"{self.ref} exists and is not a run of this study. {self._start_another()}")
        if receipt is None:
            self.store.refs.refuse_if_taken(self.ref)
            for stage in STAGES:
                if self._journal.entries(stage) and not self._finished(stage) and not resume:
                    raise Refused(self._unfinished(stage))
        return receipt

    def stage(self, stage: Stage, opening: Callable[[], Record], work: Callable[[], Record], resume: bool) -> Link:
        """Does a stage under its journal, and gives its evidence.

        A finished stage is gone through again, from the memo, and must arrive at the evidence that it recorded.
        """
        entries = self._journal.entries(stage)
        if not entries:
            self._journal.start(stage, self._put(opening()), [self.last] if self.last else self.earlier_attempts())
        elif not self._finished(stage):
            if not resume:
                raise Refused(self._unfinished(stage))
            self._journal.resume(stage, entries[0][1].evidence)
        evidence = work()
        if entries and entries[-1][1].event == "result":
            self.last, recorded = entries[-1]
            if recorded.evidence.id != link_to(evidence).id:
                raise Refused(f"the {stage} stage of {self._title} recorded another result. {self._start_another()}")
            return self._put(evidence)
        link = self._put(evidence)
        self.last = self._journal.finish(stage, link)
        return link

    def earlier_attempts(self) -> list[Link]:
        """The last entry of every other replication, but for those whose links show that they began after this one."""
        firsts = beginnings(self.store, self.study)
        names = [it for it in Journal.replications(self.store, self.study) if it != self.name]
        journals = [
            Journal(self.store, self.study, name)
            for name in names
            if not (name in firsts and self.name in began_after(self.store, firsts[name]))
        ]
        return [[link for stage in STAGES for link, _ in journal.entries(stage)][-1] for journal in journals]

    @property
    def _title(self) -> str:
        return f"the replication {self.name!r} of {self.study}"

    def _finished(self, stage: Stage) -> bool:
        return any(entry.event == "result" for _, entry in self._journal.entries(stage))

    def _put(self, record: Record) -> Link:
        with self.store.transaction() as tx:
            return tx.put_record(record)

    def _unfinished(self, stage: Stage) -> str:
        carry_on = self._command("--replication", self.name, "--resume")
        return (
            f"the {stage} stage of {self._title} started and has no result. Unless it is still running:\n  {carry_on}"
        )

    def _start_another(self) -> str:
        command = self._command("--replication", unused_name(self.store, self.study, "retry"))
        return f"A journal is never done over; start a new replication, which reuses what it can:\n  {command}"

    def _command(self, *options: str) -> str:
        elsewhere = [] if self.store.path == Store.find().path else ["--store", str(self.store.path)]
        return shlex.join(["eve", "run", str(self._spec_path or "SPEC"), *options, *elsewhere])


def unused_name(store: Store, study: str, stem: str) -> str:
    taken = Journal.replications(store, study)
    return next(name for number in count(1) if (name := f"{stem}-{number}") not in taken)
