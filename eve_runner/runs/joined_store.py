"""Reads two stores as one."""

from eve_store import Link, Store, StoreError


class JoinedStore(Store):
    """Is the store `first`, but for reading from `second` the objects that `first` lacks."""

    def __init__(self, first: Store, second: Store) -> None:
        super().__init__(first.path)
        self._first, self._second = first, second

    def __reduce__(self) -> tuple[type["JoinedStore"], tuple[Store, Store]]:  # type: ignore[override]
        return JoinedStore, (self._first, self._second)

    def fetch(self, id: str, *, private: bool = False) -> bytes:
        link = Link(id, "blob", 0)  # `has` goes by the id alone
        holder = self._second if not self._first.has(link) and self._second.has(link) else self._first
        return holder.fetch(id, private=private or id in self._behind_private)

    def has(self, link: Link) -> bool:
        return self._first.has(link) or self._second.has(link)

    def resolve(self, text: str) -> Link:
        try:
            return self._first.resolve(text)
        except StoreError:
            return self._second.resolve(text)
