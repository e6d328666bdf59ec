"""Selects what travels with some refs: their objects, and the refs of their journals and signatures."""

import msgspec

from eve_store.errors import InvalidInput, MissingObject
from eve_store.objects.records import Link
from eve_store.read.paths import Paths
from eve_store.read.reader import Reader
from eve_store.read.walk import Visit, walk, walk_refs
from eve_store.refs.refs import Ref
from eve_store.refs.related import RelatedRefs
from eve_store.transfer.leaks import Publication, refuse_leaks


class TransferSet:
    """Holds what travels with some refs.

    `links` are the objects that go, and `withheld` the ids of the private links that are not followed.
    """

    def __init__(self, source: Reader, refs: list[Ref], public: bool) -> None:
        self.source, self.public = source, public
        self.withheld: set[str] = set()
        self._visits: dict[str, Visit] = {}
        self._related = RelatedRefs(source.refs)
        self._refs = {ref.name: ref for ref in self._related.with_signatures(refs)}
        self._journal_refs: dict[str, Ref] = {}
        self._paths = Paths(source, self._refs.values())
        self._select_public() if public else self._select_all()
        self.links = [visit.link for visit in self._visits.values()]
        self.refs = tuple(self._as_sent(ref) for _, ref in sorted((self._refs | self._journal_refs).items()))

    def refuse_leaks(self) -> list[str]:
        """Return the scanners' notes on what is withheld."""
        return refuse_leaks(Publication(self.source, self.refs, tuple(self.links)), self.path_of)

    def path_of(self, link: Link) -> str:
        return self._paths.of(self._visits[link.id]) if link.id in self._visits else link.id

    def _as_sent(self, ref: Ref) -> Ref:
        excused = self.public or ref.name in self._journal_refs or self.source.refs.may_withhold(ref)
        return msgspec.structs.replace(ref, withheld=excused and bool(self.withheld))

    def _select_public(self) -> None:
        for ref in self._refs.values():
            if ref.target.private:
                raise InvalidInput(f"{ref.name} is private as a whole, so it has no public part")
        unfollowed: list[Link] = []
        for visit in walk(self.source, [ref.target for ref in self._refs.values()], unfollowed=unfollowed):
            self._take(visit)
        self.withheld = {link.id for link in unfollowed} - self._visits.keys()

    def _select_all(self) -> None:
        for visit, optional in walk_refs(self.source, self._refs.values()):
            if optional and not self.source.has(visit.link):
                self.withheld.add(visit.link.id)
            else:
                self._take(visit)

    def _take(self, visit: Visit) -> None:
        if visit.fault:
            raise type(visit.fault)(f"{self._paths.of(visit)} cannot be read: {visit.fault}")
        if visit.link.type == "blob" and not self.source.has(visit.link):
            fault = f"object {visit.link.id} is missing{self.source.packs.explain_absence()}"
            raise MissingObject(f"{self._paths.of(visit)} cannot be read: {fault}")
        self._visits.setdefault(visit.link.id, visit)
        if entry := visit.journal_entry():
            ref = self._related.journal_ref(visit.link, entry, near=self._paths.of(visit))
            self._journal_refs[ref.name] = ref
