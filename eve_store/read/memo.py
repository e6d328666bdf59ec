"""Keeps the memo: an evictable cache from a step's key to its output."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from eve_store import limits
from eve_store.disk.checksummed import create_checksummed, read_checksummed
from eve_store.disk.durable import append_to, listing
from eve_store.errors import Damage, InvalidRecord, Nondeterminism
from eve_store.objects.records import Link, Record
from eve_store.read.reader import Reader
from eve_store.read.walk import Seen, walk
from eve_store.refs.refs import StoredRefs

DEFAULT_LIMIT = 20 << 30
_ENTRY_BYTES = 4096  # what an entry's own file takes on disk


class MemoEntry(Record, tag="eve.memo-entry.v1", frozen=True):
    key: str
    output: Link


class Memo:
    """Keeps each memo entry in a file.

    Its modification time is its last use, which decides nothing but the order of eviction.
    """

    def __init__(self, root: Path, source: Reader, refs: StoredRefs) -> None:
        self._source, self._refs = source, refs
        self.folder, self._pins = root / "memo", root / "pins"

    @property
    def limit(self) -> int:
        return limits.from_environment("EVE_MEMO_LIMIT", DEFAULT_LIMIT)

    def get(self, key: str) -> Link | None:
        """Return the remembered output, if all of it is still present."""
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
        """Write an entry for a transaction, which first stores the output.

        It is not synced, since a torn entry is only a miss.
        """
        try:
            create_checksummed(self._path(key), MemoEntry(key, output), self._refs.grant, synced=False)
        except FileExistsError:
            self.refuse_if_different(key, output)

    def entries(self) -> list[MemoEntry]:
        """Return the entries, the most recently used first."""
        dated = []
        for file in listing(self.folder):
            with suppress(FileNotFoundError, Damage, InvalidRecord):
                if entry := read_checksummed(self.folder / file, MemoEntry, "a memo entry"):
                    dated.append(((self.folder / file).stat().st_mtime_ns, entry))
        return [entry for _, entry in sorted(dated, key=lambda pair: -pair[0])]

    def pin(self, keys: Iterable[str], until: str) -> None:
        """Spare the keys' entries, present or to come, from eviction until the ref `until` has been created."""
        lines = "".join(f"{_file_name(key)}\n" for key in keys)
        append_to(self._pins / self._refs.path(until).name, lines.encode(), self._refs.grant)

    def unpin(self, until: str) -> None:
        with suppress(OSError):  # What is left is ignored now that the ref exists, and gc removes it.
            (self._pins / self._refs.path(until).name).unlink()

    def by_pin(self) -> tuple[list[MemoEntry], list[MemoEntry]]:
        """Return the entries that unfinished work needs, and the others."""
        entries, files = self.entries(), set()  # Entries first, since a key is pinned before it is remembered.
        for pin in filter(self._is_unfinished, listing(self._pins)):
            with suppress(FileNotFoundError):
                files.update((self._pins / pin).read_text("ascii", "replace").split())
        pinned = {entry.key for entry in entries if files and _file_name(entry.key) in files}
        return [it for it in entries if it.key in pinned], [it for it in entries if it.key not in pinned]

    def remove_pins(self, *, unfinished_too: bool) -> None:
        for pin in listing(self._pins):
            if unfinished_too or not self._is_unfinished(pin):
                (self._pins / pin).unlink(missing_ok=True)

    def within_limit(self) -> tuple[list[MemoEntry], list[MemoEntry]]:
        """Return the entries that are kept, and the rest.

        Objects that entries share count once, and pinned ones not at all.

        An entry that does not fit takes no room from older ones that do.
        """
        (kept, others), surplus, room = self.by_pin(), [], self.limit
        seen: Seen = set()
        for _ in walk(self._source, [entry.output for entry in kept], seen=seen):
            pass
        for entry in others:
            links = [visit.link for visit in walk(self._source, [entry.output], seen=seen)]
            if (size := _ENTRY_BYTES + sum(link.size for link in links)) <= room:
                kept.append(entry)
                room -= size
            else:
                surplus.append(entry)
                seen.difference_update((link.id, link.type, link.size) for link in links)
        return kept, surplus

    def trim_if_due(self, added: int) -> None:
        """Forget what is past the limit, now and then.

        Trimming reads every entry, so it happens about once for each sixteenth of the limit that is added.

        Drawing lots achieves that without a counter shared between processes.
        """
        if int.from_bytes(os.urandom(8)) % (self.limit // 16 + 1) < added + _ENTRY_BYTES:
            for entry in self.within_limit()[1]:
                self.forget(entry.key)

    def _recorded(self, key: str) -> Link | None:
        try:
            entry = read_checksummed(self._path(key), MemoEntry, "a memo entry")
            if entry is None or entry.key == key:
                return entry.output if entry else None
        except (Damage, InvalidRecord):
            pass
        with suppress(OSError):
            self.forget(key)
        return None

    def _path(self, key: str) -> Path:
        return self.folder / _file_name(key)

    def _is_unfinished(self, pin: str) -> bool:
        refs = self._refs
        return not ((refs.folder / pin).exists() or refs.has_tombstone(pin))


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def refuse_second_output(key: str, earlier: Link | None, output: Link) -> None:
    if earlier and earlier.id != output.id:
        raise Nondeterminism(
            f"the step with key {key} gave {earlier.id} before and {output.id} now, so it is not deterministic; "
            "`eve-store gc --forget-memo` clears what was remembered"
        )
