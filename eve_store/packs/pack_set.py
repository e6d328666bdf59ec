"""Shelves: what a reader needs of a set of packs, be it a store's, one file, or several of those together."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence

from eve_store.disk.modes import ANYONE

Copy = tuple[str, int]  # a pack, and the offset of a frame in it


class PackSet(ABC):
    """A set of packs in which objects can be looked up."""

    @abstractmethod
    def copies(self, digest: bytes) -> list[Copy]:
        """Where the object was when the shelf was last refreshed."""

    def copies_of(self, digests: Collection[bytes]) -> Iterator[tuple[bytes, str, int]]:
        """`copies` for many objects at once, in any order."""
        return ((digest, *copy) for digest in digests for copy in self.copies(digest))

    @abstractmethod
    def ids_starting_with(self, prefix: bytes) -> set[bytes]: ...

    @abstractmethod
    def open(self, pack: str) -> int: ...

    @abstractmethod
    def label(self, pack: str) -> str: ...

    @abstractmethod
    def refresh(self) -> None:
        """Takes note of packs that have been announced since. Cheap."""

    @abstractmethod
    def search(self, *, again: bool) -> None:
        """Looks at every pack that no sound index covers. Costly, so it is repeated only if `again`."""

    def is_draft(self, pack: str) -> bool:
        """Whether the pack was never synced, so that a power cut may have torn it."""
        return False

    def audience(self, pack: str) -> int:
        """Who may read the pack, as a mask of permission bits."""
        return ANYONE

    def audience_of(self, digest: bytes) -> int:
        """The narrowest among the object's known copies."""
        return min((self.audience(pack) for pack, _ in self.copies(digest)), default=ANYONE)

    def candidates(self, digest: bytes, *, insist: bool) -> Iterator[Copy]:
        """The known copies, then those that ever greater effort turns up."""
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
    """Several shelves as one, the first preferred."""

    def __init__(self, shelves: Sequence[PackSet]) -> None:
        self._shelves = shelves

    def copies(self, digest: bytes) -> list[Copy]:
        return [
            (f"{number}:{pack}", offset)
            for number, shelf in enumerate(self._shelves)
            for pack, offset in shelf.copies(digest)
        ]

    def ids_starting_with(self, prefix: bytes) -> set[bytes]:
        return {digest for shelf in self._shelves for digest in shelf.ids_starting_with(prefix)}

    def open(self, pack: str) -> int:
        shelf, name = self._locate(pack)
        return shelf.open(name)

    def label(self, pack: str) -> str:
        shelf, name = self._locate(pack)
        return shelf.label(name)

    def is_draft(self, pack: str) -> bool:
        shelf, name = self._locate(pack)
        return shelf.is_draft(name)

    def audience(self, pack: str) -> int:
        shelf, name = self._locate(pack)
        return shelf.audience(name)

    def refresh(self) -> None:
        for shelf in self._shelves:
            shelf.refresh()

    def search(self, *, again: bool) -> None:
        for shelf in self._shelves:
            shelf.search(again=again)

    def _locate(self, pack: str) -> tuple[PackSet, str]:
        number, _, name = pack.partition(":")
        return self._shelves[int(number)], name
