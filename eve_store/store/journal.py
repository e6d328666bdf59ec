"""Keeps journals: chains of refs that record that a stage began, was resumed, and ended."""

import os
from collections.abc import Iterator, Sequence
from typing import Literal

from eve_store.errors import JournalError, RefExists
from eve_store.objects.kinds import JournalEntry
from eve_store.objects.records import Link, link_to
from eve_store.read.reader import Reader
from eve_store.refs.names import entry_ref, escape_name, journal_stem, journal_suffix
from eve_store.refs.related import RelatedRefs
from eve_store.store.store import Store
from eve_store.write.transaction import now


class Journal:
    """Records the stages of one replication. Names are given as the user wrote them, and escaped here."""

    def __init__(self, store: Store, name: str, replication: str) -> None:
        self.store, self.name, self.replication = store, name, replication

    @staticmethod
    def replications(store: Reader, name: str) -> list[str]:
        """Return the replications that have started any stage, the earliest first.

        A replication's first entry may link to an entry of each one that began before it, so a later one links to
        more of them. Times only order those that no link does.
        """
        names = store.refs.names(f"journals/{escape_name(name)}/")
        entries = [store.load(link, JournalEntry) for ref in names if (link := store.refs.get(ref))]
        owners = {link_to(entry).id: entry.replication for entry in entries}
        known: dict[str, set[str]] = {entry.replication: set() for entry in sorted(entries, key=lambda it: it.time)}
        for entry in entries:
            known[entry.replication] |= {owners.get(link.id, "") for link in entry.after} - {"", entry.replication}
        return sorted(known, key=lambda replication: len(known[replication]))

    def start(self, stage: str, evidence: Link, after: Sequence[Link] = ()) -> Link:
        """Claim the stage. Of racing claimants, all but one get RefExists."""
        if self.entries(stage):
            raise RefExists(f"{self._stem(stage)} has already started")
        return self._append(stage, "start", 0, evidence, after)

    def resume(self, stage: str, evidence: Link) -> Link:
        link, last = self._last_unfinished(stage)
        return self._append(stage, "resume", last.number + 1, evidence, [link])

    def finish(self, stage: str, evidence: Link) -> Link:
        link, _ = self._last_unfinished(stage)
        return self._append(stage, "result", 0, evidence, [link])

    def entries(self, stage: str) -> list[tuple[Link, JournalEntry]]:
        """Return a stage's entries in order.

        A chain with an entry missing from it is an error, and never looks like a stage not started.
        """
        stem = self._stem(stage)
        links = [link for name in self.store.refs.names(stem + "/") if (link := self.store.refs.get(name))]
        entries = [(link, self.store.load(link, JournalEntry)) for link in links]
        entries.sort(key=lambda pair: (pair[1].event == "result", pair[1].number))
        for position, (_, entry) in enumerate(entries):
            if entry.event != "start" and not any(link in entry.after for link, _ in entries[:position]):
                raise JournalError(
                    f"the entry before {entry_ref(entry)} was removed; `eve-store verify --all` names it"
                )
        return entries

    def _last_unfinished(self, stage: str) -> tuple[Link, JournalEntry]:
        entries = self.entries(stage)
        if not entries:
            raise JournalError(f"{self._stem(stage)} has not started")
        if entries[-1][1].event == "result":
            raise RefExists(f"{self._stem(stage)} already has a result")
        return entries[-1]

    def _append(
        self,
        stage: str,
        event: Literal["start", "resume", "result"],
        number: int,
        evidence: Link,
        after: Sequence[Link],
    ) -> Link:
        nonce = os.urandom(16).hex()
        entry = JournalEntry(self.name, self.replication, stage, event, number, evidence, tuple(after), now(), nonce)
        with self.store.transaction() as transaction:
            link = transaction.put_record(entry)
            transaction.create_ref(entry_ref(entry), link)
        return link

    def _stem(self, stage: str) -> str:
        return journal_stem(self.name, self.replication, stage)


def journal_prefix(store: Reader, entry: JournalEntry) -> str:
    """Return the prefix under which an entry's ref was imported, with its slash, or "" if it has none."""
    return RelatedRefs(store.refs).journal_ref(link_to(entry), entry).name.removesuffix(entry_ref(entry))


def journal_entries(store: Reader, stage: str) -> Iterator[tuple[str, JournalEntry]]:
    """Yield every entry of that stage with its ref's name, those imported under a prefix too."""
    for name in store.refs.names():
        if journal_suffix(name) and name.split("/")[-2] == escape_name(stage) and (link := store.refs.get(name)):
            yield name, store.load(link, JournalEntry)
