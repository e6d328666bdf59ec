"""The memo: an evictable cache from a step's key to its output."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from eve_store import limits
from eve_store.durable import listing
from eve_store.errors import Damage, InvalidRecord, Nondeterminism
from eve_store.reader import Reader
from eve_store.records import Link, Record
from eve_store.sealed import create_sealed, read_sealed
from eve_store.walking import Seen, walk

DEFAULT_LIMIT = 20 << 30
_ENTRY_BYTES = 4096  # what an entry's own file takes on disk


class MemoEntry(Record, tag="eve.memo-entry.v1", frozen=True):
    key: str
    output: Link


class Memo:
    """One file an entry. Its modification time is its last use, which decides nothing but the order of eviction."""

    def __init__(self, source: Reader, folder: Path) -> None:
        self._source = source
        self.folder = folder

    @property
    def limit(self) -> int:
        return limits.from_environment("EVE_MEMO_LIMIT", DEFAULT_LIMIT)

    def get(self, key: str) -> Link | None:
        """The remembered output, if all of it is still present."""
        output = self._recorded(key)
        if output is None or not self._source.has_all(output):
            return None
        with suppress(OSError):  # A read-only store still gives hits.
            os.utime(self._path(key))
        return output

    def is_complete(self, entry: MemoEntry) -> bool:
        return self._source.has_all(entry.output)

    def forget(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def refuse_if_different(self, key: str, output: Link) -> None:
        refuse_second_output(key, self._recorded(key), output)

    def record(self, key: str, output: Link) -> None:
        """For transactions, which first store the output. It is not synced, since a torn entry is only a miss."""
        try:
            create_sealed(self._path(key), MemoEntry(key, output), synced=False)
        except FileExistsError:
            self.refuse_if_different(key, output)

    def entries(self) -> list[MemoEntry]:
        """Most recently used first."""
        dated = []
        for file in listing(self.folder):
            with suppress(FileNotFoundError, Damage, InvalidRecord):
                if entry := read_sealed(self.folder / file, MemoEntry, "a memo entry"):
                    dated.append(((self.folder / file).stat().st_mtime_ns, entry))
        return [entry for _, entry in sorted(dated, key=lambda pair: -pair[0])]

    def within_limit(self) -> tuple[list[MemoEntry], list[MemoEntry]]:
        """The entries that fit under the limit, and the rest. Objects that entries share count once."""
        entries, room = self.entries(), self.limit
        seen: Seen = set()
        for position, entry in enumerate(entries):
            room -= _ENTRY_BYTES + sum(visit.link.size for visit in walk(self._source, [entry.output], seen=seen))
            if room < 0:
                return entries[:position], entries[position:]
        return entries, []

    def trim_if_due(self, added: int) -> None:
        """Trimming reads every entry, so it happens about once for each sixteenth of the limit that is added.

        Drawing lots achieves that without a counter shared between processes.
        """
        if int.from_bytes(os.urandom(8)) % (self.limit // 16 + 1) < added + _ENTRY_BYTES:
            for entry in self.within_limit()[1]:
                self.forget(entry.key)

    def _recorded(self, key: str) -> Link | None:
        try:
            entry = read_sealed(self._path(key), MemoEntry, "a memo entry")
            if entry is None or entry.key == key:
                return entry.output if entry else None
        except (Damage, InvalidRecord):
            pass
        with suppress(OSError):
            self.forget(key)
        return None

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(key.encode()).hexdigest()


def refuse_second_output(key: str, earlier: Link | None, output: Link) -> None:
    if earlier and earlier.id != output.id:
        raise Nondeterminism(
            f"the step with key {key} gave {earlier.id} before and {output.id} now, so it is not deterministic; "
            "`eve-store gc --forget-memo` clears what was remembered"
        )
