"""Finds which refs hold a file as private, without walking the store each time.

A ref never moves, so what it holds is looked up once and kept in a list among the indexes. Like them, the lists only
save time: a ref that no sound list covers is walked.
"""

import hashlib
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from eve_store import limits
from eve_store.disk.durable import create_file, listing
from eve_store.errors import Damage, StoreError, Withheld
from eve_store.objects.chunking import cut, safetensors_cuts
from eve_store.objects.kinds import BYTE_KINDS, Content, Directory, File, Tensor, kind_of
from eve_store.objects.records import Link, decode, encode_plain
from eve_store.packs.tables import SortedTable
from eve_store.read.reader import Reader
from eve_store.read.walk import walk
from eve_store.store.store import Store

SUFFIX = ".private"
_HEADER = b"EVEPRIV\n" + (1).to_bytes(4, "little")
_COUNT = struct.Struct("<Q")
_ROW = struct.Struct("<32sI")  # a file's key, and the number of its ref
_CHECKSUM_BYTES = 32
_WORTH_KEEPING = 64  # refs and files together; fewer are walked again in a few milliseconds
_GROWTH = 3


def is_eves_own(kind: str) -> bool:
    """Tell whether Eve made the record, as it does a run's, so that nothing below it is a file somebody added."""
    return kind.startswith("eve.") and kind != kind_of(Directory) and kind not in BYTE_KINDS


class PrivateFiles:
    """Looks up the private files of every ref but runs. A file is known by its hash, so also after it was evicted."""

    def __init__(self, source: Reader) -> None:
        self._source = source
        self._lists = list(_load_lists(source.packs.indexes_folder)) if isinstance(source, Store) else []
        covered = set[str]().union(*(it.names for it in self._lists))
        walked = {name: _private_keys(source, name) for name in source.refs.names() if name not in covered}
        # A ref with a damaged record is walked again next time, when it may have been repaired.
        whole = _List.of({name: keys for name, (keys, is_whole) in walked.items() if is_whole})
        if isinstance(source, Store) and whole.weight >= _WORTH_KEEPING:
            with suppress(OSError):  # a store that is read-only or full can still be published from
                _keep(source, whole, self._lists)
        self._lists += [whole, _List.of({name: keys for name, (keys, is_whole) in walked.items() if not is_whole})]

    def holding_bytes(self, data: bytes, sha256: str) -> list[str]:
        """Return the live refs that hold exactly these bytes as a private file."""
        view = memoryview(data)
        spans = cut(len(data), safetensors_cuts(lambda start, stop: view[start:stop], len(data)))
        ids = [sha256] if len(spans) == 1 else [hashlib.sha256(view[start:stop]).hexdigest() for start, stop in spans]
        parts = tuple(Link(id, "blob", span.size) for id, span in zip(ids, spans, strict=True))
        return self._holding([sha256, _key_of_parts(parts)])

    def holding_parts(self, record: File | Content | Tensor) -> list[str]:
        """Return the live refs that hold, as a private file, one that is stored in these parts."""
        if record.size > limits.BLOB_BYTES or len(record.parts) < 2:
            return self._holding(_keys_of(record))
        # Under another name, so small a file is not cut.
        data = b"".join(self._source.read_each(record.parts))
        return self.holding_bytes(data, hashlib.sha256(data).hexdigest())

    def _holding(self, keys: Iterable[str]) -> list[str]:
        names = {name for key in keys for it in self._lists for name in it.holding(key)}
        return [name for name in sorted(names) if self._source.refs.entry(name)]


def _private_keys(source: Reader, name: str) -> tuple[set[str], bool]:
    """Return the keys of a ref's private files, and whether damage hid none of them."""
    keys: set[str] = set()
    is_whole = True
    try:
        ref = source.refs.entry(name)
    except StoreError:
        return keys, False
    for visit in walk(source, [ref.target] if ref else []):
        if visit.parent is None and is_eves_own(visit.kind):
            break
        is_whole &= visit.fault is None or isinstance(visit.fault, Withheld)
        # Files that merely share a part, such as the header of a checkpoint, are not copies of each other.
        if visit.link.private and not (visit.parent and visit.parent.kind in BYTE_KINDS):
            keys.add(visit.link.id)
            if visit.kind in BYTE_KINDS:
                keys.update(_keys_of(source.load(visit.link, File | Content | Tensor)))
    return keys, is_whole


def _keys_of(record: File | Content | Tensor) -> list[str]:
    """Return the keys under which a file may be known. The same file may be stored with its own SHA-256, or without."""
    return [_key_of_parts(record.parts), *([record.sha256] if isinstance(record, Content) else [])]


def _key_of_parts(parts: tuple[Link, ...]) -> str:
    """Return the id of the `File` with these parts, which is all that is left of an evicted one."""
    return hashlib.sha256(encode_plain(File(sum(part.size for part in parts), parts))).hexdigest()


class _List:
    """Lists some refs, and the sorted keys of their private files."""

    def __init__(self, names: list[str], table: SortedTable, path: Path | None = None) -> None:
        self.names, self.table, self.path = names, table, path
        self.weight = len(names) + table.count

    @classmethod
    def of(cls, keys: dict[str, set[str]]) -> "_List":
        rows = sorted(_ROW.pack(bytes.fromhex(key), at) for at, held in enumerate(keys.values()) for key in held)
        return cls(list(keys), SortedTable(b"".join(rows), 0, len(rows), _ROW.size))

    @classmethod
    def load(cls, path: Path) -> "_List":
        data = path.read_bytes()
        body = memoryview(data)[:-_CHECKSUM_BYTES]
        if not data.startswith(_HEADER) or blake3(body).digest() != data[-_CHECKSUM_BYTES:]:
            raise Damage(f"{path} fails its checksum")
        (count,), start = _COUNT.unpack_from(data, len(_HEADER)), len(_HEADER) + _COUNT.size
        names = decode(bytes(body[start + count * _ROW.size :]), list[str], str(path))
        return cls(names, SortedTable(data, start, count, _ROW.size), path)

    def encode(self) -> bytes:
        body = b"".join([_HEADER, _COUNT.pack(self.table.count), self.table.view(), encode_plain(self.names)])
        return body + blake3(body).digest()

    def holding(self, key: str) -> list[str]:
        return [self.names[_ROW.unpack(row)[1]] for row in self.table.starting_with(bytes.fromhex(key))]

    def keys(self) -> dict[str, set[str]]:
        keys: dict[str, set[str]] = {name: set() for name in self.names}
        for key, number in _ROW.iter_unpack(self.table.view()):
            keys[self.names[number]].add(key.hex())
        return keys


def _load_lists(folder: Path) -> Iterator[_List]:
    for path in (folder / name for name in listing(folder) if name.endswith(SUFFIX)):
        with suppress(OSError):  # another process may have just merged it
            try:
                yield _List.load(path)
            except StoreError:
                path.unlink()


def _keep(store: Store, new: _List, lists: list[_List]) -> None:
    """Write a list, merged with the smaller ones.

    Each list stays several times larger than the next, so there are few, and a large one is seldom rewritten.
    """
    keys, weight, merged = new.keys(), new.weight, []
    for it in sorted(lists, key=lambda it: it.weight):
        if it.path and it.weight <= _GROWTH * weight:
            keys |= it.keys()
            weight += it.weight
            merged.append(it.path)
    name = os.urandom(16).hex() + SUFFIX
    create_file(store.packs.indexes_folder / name, _List.of(keys).encode(), synced=False, grant=store.grant)
    for path in merged:
        path.unlink(missing_ok=True)
