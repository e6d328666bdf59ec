"""Defines what a reader needs of a set of packs, be it a store's, one file, or several of those together."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

from eve_store.disk.modes import ANYONE

Copy = tuple[str, int]  # a pack, and the offset of a frame in it


class PackSet(ABC):
    """Looks up objects in a set of packs."""

    @abstractmethod
    def copies(self, digest: bytes) -> list[Copy]:
        """Return where the object was when the set was last refreshed."""

    def copies_of(self, digests: Collection[bytes]) -> Iterator[tuple[bytes, str, int]]:
        """Yield the copies of many objects at once, in any order."""
        return ((digest, *copy) for digest in digests for copy in self.copies(digest))

    @abstractmethod
    def ids_starting_with(self, prefix: bytes) -> set[bytes]: ...

    @abstractmethod
    def open(self, pack: str) -> int: ...

    @abstractmethod
    def label(self, pack: str) -> str: ...

    @abstractmethod
    def refresh(self) -> None:
        """Take note of packs that have been announced since. Cheap."""

    @abstractmethod
    def search(self, *, again: bool) -> None:
        """Look at every pack that no sound index covers. Costly, so it is repeated only if `again`."""

    def explain_absence(self) -> str:
        """Return the end of the message for an object that was not found, if it may be here all the same."""
        return ""

    def is_draft(self, pack: str) -> bool:
        """Tell whether the pack was never synced, so that a power cut may have torn it."""
        return False

    def audience(self, pack: str) -> int:
        """Return who may read the pack, as a mask of permission bits."""
        return ANYONE

    def audience_of(self, digest: bytes) -> int:
        """Return the narrowest audience among the object's known copies."""
        return min((self.audience(pack) for pack, _ in self.copies(digest)), default=ANYONE)

    def candidates(self, digest: bytes, *, insist: bool) -> Iterator[Copy]:
        """Yield an object's known copies, then those that ever greater effort turns up."""
        yield from (tried := self.copies(digest))
        searched = False
        while True:  # Each round finds something only if a repack has moved the object yet again.
            self.refresh()
            if news := [copy for copy in self.copies(digest) if copy not in tried]:
                yield from news
                tried += news
            elif searched:
                return
            else:
                self.search(again=insist)
                searched = True


class JoinedPackSets(PackSet):
    """Reads several sets of packs as one, preferring the first."""

    def __init__(self, pack_sets: Sequence[PackSet]) -> None:
        self._pack_sets = pack_sets

    def copies(self, digest: bytes) -> list[Copy]:
        return [
            (f"{number}:{pack}", offset)
            for number, pack_set in enumerate(self._pack_sets)
            for pack, offset in pack_set.copies(digest)
        ]

    def ids_starting_with(self, prefix: bytes) -> set[bytes]:
        return {digest for pack_set in self._pack_sets for digest in pack_set.ids_starting_with(prefix)}

    def open(self, pack: str) -> int:
        pack_set, name = self._locate(pack)
        return pack_set.open(name)

    def label(self, pack: str) -> str:
        pack_set, name = self._locate(pack)
        return pack_set.label(name)

    def is_draft(self, pack: str) -> bool:
        pack_set, name = self._locate(pack)
        return pack_set.is_draft(name)

    def refresh(self) -> None:
        for pack_set in self._pack_sets:
            pack_set.refresh()

    def search(self, *, again: bool) -> None:
        for pack_set in self._pack_sets:
            pack_set.search(again=again)

    def _locate(self, pack: str) -> tuple[PackSet, str]:
        number, _, name = pack.partition(":")
        return self._pack_sets[int(number)], name
