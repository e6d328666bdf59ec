"""A store for an audit's own work, so that the store under audit is only read."""

from pathlib import Path

from eve_store import Link, Record, Store


class Scratch(Store):
    """Writes to a temporary folder, and reads whatever is not there from `base`."""

    def __init__(self, path: Path, base: Store) -> None:
        super().__init__(path)
        self.base, self.refs = base, base.refs  # an audit creates no ref

    def __reduce__(self) -> tuple[type["Scratch"], tuple[Path, Store]]:  # type: ignore[override]
        return Scratch, (self.path, self.base)

    def put(self, record: Record) -> Link:
        with self.transaction() as tx:
            return tx.put_record(record)

    def fetch(self, id: str, *, private: bool = False) -> bytes:
        if super().has(Link(id, "blob", 0)):  # which goes by the id alone
            return super().fetch(id, private=private)
        return self.base.fetch(id, private=private or id in self._behind_private)

    def has(self, link: Link) -> bool:
        return self.base.has(link) or super().has(link)

    def resolve(self, text: str) -> Link:
        return self.base.resolve(text)
