"""Defines the store: a folder of packs, refs and memo entries, written in transactions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from eve_store.write.store_files import StoreFiles

if TYPE_CHECKING:
    from eve_store.write.transaction import Transaction


class Store(StoreFiles):
    """Any number of threads and processes may read and write one store at once."""

    def __reduce__(self) -> tuple[type["Store"], tuple[Path]]:
        return Store, (self.path,)

    @classmethod
    def find(cls, path: Path | None = None) -> "Store":
        """Open the store at `path`, else at EVE_STORE, else the nearest `.eve` upward, else a future `./.eve`."""
        if given := path or os.environ.get("EVE_STORE"):
            return cls(given)
        here = Path.cwd()
        nearby = (folder / ".eve" for folder in (here, *here.parents))
        return cls(next((candidate for candidate in nearby if candidate.is_dir()), here / ".eve"))

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """Commit on leaving the block, unless an exception abandons it. Its objects are readable once committed.

        All is durable by then, except in a small transaction that only remembers: a power cut may make that a miss.
        """
        from eve_store.write.transaction import open_transaction

        with open_transaction(self) as transaction:
            yield transaction
        for pack in transaction.damaged_packs:
            from eve_store.write.compaction import replace_if_healed

            replace_if_healed(self, pack)
