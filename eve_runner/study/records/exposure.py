"""Which earlier evaluations in a store, imported ones too, have seen any of a window's tokens."""

from collections.abc import Iterable, Iterator, Sequence

from eve_runner.study.records import windows
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Exposure, Freeze, Inputs, Window
from eve_store import JournalEntry, Reader, journal_entries, link_to


def seen_by(store: Reader, protocol: StudyProtocol, inputs: Inputs) -> dict[str, list[str]]:
    """Gives, by window, the id of the journal entry that started each. It gets published, which names must not."""
    found = overlapping(store, protocol, inputs, (entry for _, entry in journal_entries(store, "evaluate")))
    return {window: sorted({link_to(it).id for it in entries}) for window, entries in found.items()}


def overlapping(
    store: Reader, protocol: StudyProtocol, inputs: Inputs, entries: Iterable[JournalEntry]
) -> dict[str, list[JournalEntry]]:
    """Gives, by fresh window, those of the entries that started an evaluation of some of its tokens.

    An overlap shows by its offsets within one text, and in any text once it is two passages long. Where the tokens
    are withheld, only a passage that tiles both windows shows.
    """
    earlier = list(_evaluated(store, entries))
    seen = {}
    for terms in protocol.fresh:
        window = store.load(inputs.windows[terms.id], Window)
        passages = set(window.fingerprints)
        if earlier and store.has_all(window.tokens):
            passages = {mark for _, mark in windows.passages(store.read_array(window.tokens))}
        place = windows.place(terms, inputs.texts.get(terms.id))
        seen[terms.id] = [
            entry
            for entry, other, other_place in earlier
            if other.sha256 == window.sha256
            or not passages.isdisjoint(other.fingerprints)
            or (place and other_place and place.shared(other_place))
        ]
    return seen


def names_of(store: Reader, evaluations: Sequence[str]) -> list[str]:
    """Gives `name/replication` for those of `seen_by` whose journals are here, or that it holds as names."""
    entries = journal_entries(store, "evaluate") if evaluations else ()
    known = {link_to(entry).id: f"{entry.name}/{entry.replication}" for _, entry in entries}
    return sorted(known.get(it, it) for it in evaluations if it in known or "/" in it)


def _evaluated(
    store: Reader, entries: Iterable[JournalEntry]
) -> Iterator[tuple[JournalEntry, Window, windows.WindowPlace | None]]:
    for entry in entries:
        if entry.event == "start" and store.kind(entry.evidence) == Exposure.__struct_config__.tag:
            exposure = store.load(entry.evidence, Exposure)
            inputs = store.load(exposure.inputs, Inputs)
            for terms in store.load(store.load(exposure.freeze, Freeze).protocol, StudyProtocol).fresh:
                window = store.load(inputs.windows[terms.id], Window)
                yield entry, window, windows.place(terms, inputs.texts.get(terms.id))
