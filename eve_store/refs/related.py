"""Finds the refs that belong with another: those of the journal entries that it reaches, and of its signatures."""

from functools import cached_property

from eve_store.errors import CheckFailed
from eve_store.objects.kinds import JournalEntry
from eve_store.objects.records import Link
from eve_store.refs.names import entry_ref, journal_suffix, signature_subject
from eve_store.refs.refs import Ref, Refs


class RelatedRefs:
    def __init__(self, refs: Refs) -> None:
        self._refs = refs

    @cached_property
    def _names(self) -> dict[str, list[str]]:
        """Map each journal entry and signed id to its ref names. Imports under prefixes can give one key several."""
        names: dict[str, list[str]] = {}
        for name in self._refs.names():
            if ("journals/" in name or "signatures/" in name) and (
                key := journal_suffix(name) or signature_subject(name)
            ):
                names.setdefault(key, []).append(name)
        return names

    def journal_ref(self, link: Link, entry: JournalEntry, near: str = "") -> Ref:
        """Return the ref that must hold an entry. Of several, the one under the same prefix as the ref name `near`."""
        name = entry_ref(entry)
        refs = self._entries(name)
        if not refs:
            raise CheckFailed(f"the journal entry {name} is linked to, but its ref has been removed")
        holding = [ref for ref in refs if ref.target.id == link.id]
        if not holding:
            raise CheckFailed(f"the journal's {name} is {refs[0].target.id}, but the entry linked to is {link.id}")

        def closeness(ref: Ref) -> int:
            prefix = ref.name.removesuffix(name)
            return len(prefix) if near.startswith(prefix) else -1

        return max(holding, key=closeness)

    def with_signatures(self, refs: list[Ref]) -> list[Ref]:
        return refs + [signature for id in {ref.target.id: None for ref in refs} for signature in self._entries(id)]

    def _entries(self, key: str) -> list[Ref]:
        return [ref for name in self._names.get(key, []) if (ref := self._refs.entry(name))]
