"""Which replications of a study came before which. Links show that, and a clock does not."""

from collections.abc import Iterator

from eve_runner.runs.checks import require
from eve_runner.study.records.history import history, is_first
from eve_runner.study.records.stored import StudyReceipt
from eve_store import (
    JournalEntry,
    Reader,
    Withheld,
    escape_name,
    journal_prefix,
    kind_of,
    some_of,
)


def beginnings(store: Reader, study: str, prefix: str = "") -> dict[str, JournalEntry]:
    """Gives the first entry of each replication. `prefix` is that of an import."""
    refs = store.refs.entries(f"{prefix}journals/{escape_name(study)}/")
    entries = (store.load(ref.target, JournalEntry) for ref in refs if ref.name.endswith("/start"))
    return {entry.replication: entry for entry in entries if is_first(entry)}


def began_after(store: Reader, first: JournalEntry) -> dict[str, JournalEntry]:
    """Tells where each other replication stood when this entry began one."""
    entries = (store.load(link, JournalEntry) for link in first.after)
    return {entry.replication: entry for entry in entries}


def check_attempts(store: Reader, receipt: StudyReceipt, first: JournalEntry, whole_store: bool) -> str:
    listed = {store.load(link, JournalEntry).replication: history(store, link) for link in receipt.attempts}
    others = {name for name, journal in listed.items() if journal[-1].name == receipt.name} - {receipt.replication}
    require(len(others) == len(receipt.attempts), "its attempts are not other replications of this study, once each")
    for name, stood in began_after(store, first).items():
        require(name in listed, f"it denies the attempt {name!r}, which its own journal began after")
        require(stood in listed[name], f"it does not show how far the attempt {name!r} had come")
    ranks = {name: at for at, name in enumerate(listed)}
    for name, journal in listed.items():
        for earlier in began_after(store, journal[0]):
            require(ranks.get(earlier, -1) < ranks[name], f"it lists the attempt {name!r} before {earlier!r}")
    if whole_store and (unrelated := sorted(set(_unrelated(store, receipt, first)) - listed.keys())):
        raise Withheld(
            f"it does not list {some_of(unrelated, 8)} as an attempt, and no link shows that it began first: "
            "either they ran in separate copies of this store, or an attempt is denied"
        )
    return f"it lists {len(listed)}, among them all that its journal began after"


def _unrelated(store: Reader, receipt: StudyReceipt, first: JournalEntry) -> Iterator[str]:
    """Yields the replications beside this one that nothing shows to be later."""
    prefix = journal_prefix(store, first)
    for name, theirs in beginnings(store, receipt.name, prefix).items():
        if name == receipt.replication or receipt.replication in began_after(store, theirs):
            continue
        run = store.refs.get(f"{prefix}runs/{escape_name(receipt.name)}/{escape_name(name)}")
        if run and store.kind(run) == kind_of(StudyReceipt):
            attempts = store.load(run, StudyReceipt).attempts
            is_later = any(store.load(it, JournalEntry).replication == receipt.replication for it in attempts)
        else:  # an unfinished journal that links to no other has only its time
            is_later = not theirs.after and theirs.time > first.time
        if not is_later:
            yield name
