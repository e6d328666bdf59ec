"""Holding a study's list of earlier evaluations of its fresh tokens to those that it must have known of."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from math import inf

from eve_runner.runs.checks import require
from eve_runner.study.records.exposure import overlapping
from eve_runner.study.records.history import history, opening
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Exposure, Freeze, Inputs
from eve_store import JournalEntry, Reader, Store, Withheld, journal_entries, link_to, some_of


def check_exposure(store: Reader, journal: Sequence[JournalEntry], whole_store: bool) -> str:
    exposure = store.load(opening(list(journal), "evaluate"), Exposure)
    protocol = store.load(store.load(exposure.freeze, Freeze).protocol, StudyProtocol)

    def unlisted(entries: Iterable[JournalEntry]) -> list[str]:
        names = set()
        for window, seen in overlapping(store, protocol, store.load(exposure.inputs, Inputs), entries).items():
            listed = set(exposure.seen_by.get(window, ()))
            names |= {_name(it) for it in seen if listed.isdisjoint((link_to(it).id, _name(it)))}
        return sorted(names)

    denied = unlisted(entry for last in journal[0].after for entry in history(store, last))
    require(not denied, f"it denies that {some_of(denied, 8)}, which its journal began after, saw its fresh tokens")
    if not (whole_store and isinstance(store, Store)):
        return "it lists every evaluation of its fresh tokens that its journal began after"
    if denied := unlisted(_there_before(store, journal)):
        raise Withheld(
            f"it does not list {some_of(denied, 8)}, which evaluated some of its fresh tokens and was in this store "
            "first: either two copies of the store were merged, or an earlier evaluation is denied"
        )
    return "it lists every evaluation of its fresh tokens that is known to have been in its store first"


def _there_before(store: Store, journal: Sequence[JournalEntry]) -> list[JournalEntry]:
    """Lists the evaluations that this store held when the journal's began. An import ran elsewhere, and saw none.

    An imported ref keeps the time that it states, so only the time of its file says when it arrived.
    """
    start = next(it for it in journal if (it.stage, it.event) == ("evaluate", "start"))
    arrivals = [(store.refs.path(ref).stat().st_mtime, entry) for ref, entry in journal_entries(store, "evaluate")]
    began = min((time for time, entry in arrivals if entry == start), default=inf)
    if began > datetime.fromisoformat(journal[-1].time).timestamp():
        return []
    return [entry for time, entry in arrivals if time < began]


def _name(entry: JournalEntry) -> str:
    return f"{entry.name}/{entry.replication}"
