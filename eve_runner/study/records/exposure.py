"""Which earlier evaluations in a store, imported ones too, have seen any of a window's tokens."""

from collections.abc import Iterator, Sequence

from eve_runner.study.records import windows
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Exposure, Freeze, Inputs, Window
from eve_store import Reader, journal_entries, link_to


def seen_by(store: Reader, protocol: StudyProtocol, inputs: Inputs) -> dict[str, list[str]]:
    """By window, the id of the journal entry that started each. It gets published, which their names must not.

    An overlap shows by its offsets within one text, and in any text once it is two passages long.
    """
    earlier = list(_evaluated(store))
    seen = {}
    for terms in protocol.fresh:
        window = store.load(inputs.windows[terms.id], Window)
        passages = {mark for _, mark in windows.passages(store.read_array(window.tokens))} if earlier else set()
        place = windows.place(terms, inputs.texts.get(terms.id))
        seen[terms.id] = sorted(
            {
                id
                for id, other, other_place in earlier
                if other.sha256 == window.sha256
                or not passages.isdisjoint(other.fingerprints)
                or (place and other_place and place.shared(other_place))
            }
        )
    return seen


def names_of(store: Reader, evaluations: Sequence[str]) -> list[str]:
    """`name/replication` for those of `seen_by` whose journals are in this store, or that it holds as names."""
    entries = journal_entries(store, "evaluate") if evaluations else ()
    known = {link_to(entry).id: f"{entry.name}/{entry.replication}" for _, entry in entries}
    return sorted(known.get(it, it) for it in evaluations if it in known or "/" in it)


def _evaluated(store: Reader) -> Iterator[tuple[str, Window, windows.WindowPlace | None]]:
    for _, entry in journal_entries(store, "evaluate"):
        if entry.event == "start" and store.kind(entry.evidence) == Exposure.__struct_config__.tag:
            exposure = store.load(entry.evidence, Exposure)
            inputs = store.load(exposure.inputs, Inputs)
            for terms in store.load(store.load(exposure.freeze, Freeze).protocol, StudyProtocol).fresh:
                window = store.load(inputs.windows[terms.id], Window)
                yield link_to(entry).id, window, windows.place(terms, inputs.texts.get(terms.id))
