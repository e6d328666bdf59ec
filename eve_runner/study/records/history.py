"""Reading a replication's journal back from its last entry."""

from eve_runner.study.spec.tables import STAGES, Stage
from eve_store import JournalEntry, Link, Reader


def history(store: Reader, last: Link) -> list[JournalEntry]:
    """Lists the entries up to `last`, the earliest first."""
    entries = [store.load(last, JournalEntry)]
    while entries[-1].after and not is_first(entries[-1]):
        entries.append(store.load(entries[-1].after[0], JournalEntry))
    return entries[::-1]


def is_first(entry: JournalEntry) -> bool:
    """Tells whether the entry begins a replication. It then links to where each of the others stood."""
    return (entry.stage, entry.event) == (STAGES[0], "start")


def opening(entries: list[JournalEntry], stage: Stage) -> Link:
    """Gives the evidence with which the stage started."""
    return {entry.stage: entry.evidence for entry in entries if entry.event == "start"}[stage]


def outcome(entries: list[JournalEntry], stage: Stage) -> Link:
    """Gives the evidence with which the stage ended."""
    return {entry.stage: entry.evidence for entry in entries if entry.event == "result"}[stage]
