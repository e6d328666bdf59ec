"""Writes objects into new packs, one for each audience, unless the store has them already."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from eve_store import limits
from eve_store.disk.durable import closing_fd
from eve_store.disk.modes import ANYONE
from eve_store.disk.parallel import in_batches, ordered_map
from eve_store.disk.source_files import SourceFile
from eve_store.errors import Damage, InvalidInput, LimitExceeded
from eve_store.objects.chunking import ByteRange, cut, safetensors_cuts
from eve_store.objects.kinds import Content
from eve_store.objects.records import Link, Record, canonical, encode_plain, parse_with_links, record_link
from eve_store.packs.packfile import PackWriter, read_frame
from eve_store.system import Bytes
from eve_store.write.store_files import StoreFiles


class ObjectWriter:
    """Puts the objects of a transaction. `damaged_packs` are those in which it found a bad copy of one."""

    def __init__(self, store: StoreFiles) -> None:
        self.store = store
        self.damaged_packs: set[str] = set()
        self._writers: dict[int, PackWriter] = {}  # by audience
        self._widest = store.widest_audience
        self._lock = threading.Lock()
        self._closed = False
        self._children: dict[str, list[Link]] = {}
        self._whole: set[str] = set()
        self._active_packs: set[str] = set()
        self._drafts: set[str] = set()
        store.packs.refresh()

    def put_record(self, record: Record) -> Link:
        data = canonical(record)
        link = record_link(data)
        self._children[link.id] = parse_with_links(data)[1]
        self.put_object(bytes.fromhex(link.id), data)
        return link

    def put_bytes(self, data: Bytes, cuts: Iterable[int] = ()) -> Link:
        """Store content of any length. Cutting it where its pieces meet lets variants share their common pieces."""
        view = memoryview(data).cast("B")
        return self.put_content(lambda start, stop: bytes(view[start:stop]), len(view), cuts)

    def put_file(self, path: Path) -> Link:
        """Store a file's content. A link is followed, since the caller named it."""
        with SourceFile(os.fspath(path), follow_symlinks=True) as file:
            audience = self.store.admit(path, self.store.audiences().of(path))
            return self.put_content(file.read, file.size, safetensors_cuts(file.read, file.size), audience)

    def put_blob(self, data: Bytes, private: bool = False, audience: int = ANYONE) -> Link:
        if len(data) > limits.BLOB_BYTES:
            raise LimitExceeded(f"a blob may have {limits.BLOB_BYTES:,} bytes at most; put_bytes takes any length")
        digest = hashlib.sha256(data).digest()
        self.put_object(digest, data, audience)
        return Link(digest.hex(), "blob", len(data), private)

    def put_parts(
        self, read: Callable[[int, int], Bytes], spans: list[ByteRange], audience: int = ANYONE
    ) -> tuple[Link, ...]:
        def put_batch(batch: list[ByteRange]) -> list[Link]:
            return [self.put_blob(read(*span), audience=audience) for span in batch]

        return tuple(part for batch in ordered_map(put_batch, in_batches(spans)) for part in batch)

    def put_whole(self, record: Record, audience: int = ANYONE) -> Link:
        """Store, the quick way, a record of the store's own whose children have all just been put."""
        data = encode_plain(record)
        link = record_link(data)
        self.put_object(bytes.fromhex(link.id), data, audience)
        self._whole.add(link.id)
        return link

    def put_content(
        self, read: Callable[[int, int], Bytes], size: int, cuts: Iterable[int], audience: int = ANYONE
    ) -> Link:
        def put_batch(batch: list[ByteRange]) -> list[tuple[Link, Bytes]]:
            return [(self.put_blob(data := read(*span), audience=audience), data) for span in batch]

        whole, parts = hashlib.sha256(), []
        for batch in ordered_map(put_batch, in_batches(cut(size, cuts))):
            for part, data in batch:
                whole.update(data)
                parts.append(part)
        return self.put_whole(Content(size, whole.hexdigest(), tuple(parts)), audience)

    def put_object(self, digest: bytes, data: Bytes, audience: int = ANYONE) -> None:
        """Write bytes whose SHA-256 is known, unless a sound copy is here. Being listed is not enough.

        A copy for a wider audience does not serve, and a new copy is for no wider a one than any before it.
        """
        if audience > self._widest and len(data):  # Nothing is hidden in the empty blob, which all empty files share.
            audience = self._widest
        pack_set = self.store.packs
        copies = pack_set.copies(digest)
        for pack, offset in copies:
            if pack_set.audience(pack) > audience:
                continue
            try:
                with closing_fd(pack_set.open_active(pack)) as fd:
                    if read_frame(fd, offset)[0] == bytes(data):
                        return
            except (FileNotFoundError, PermissionError):
                continue
            except (Damage, OSError):
                pass
            self.damaged_packs.add(pack)
        if copies:
            audience = min(audience, *(pack_set.audience(pack) for pack, _ in copies))
        (self._writers.get(audience) or self._start_pack(audience)).add(digest, data)

    def keep(self, link: Link) -> None:
        """Rely on an object that is already stored. One in a draft or a retired pack is copied, as it may be lost."""
        digest = bytes.fromhex(link.id)
        for writer in self._writers.values():
            if digest in writer.offsets:
                return
        if not self._is_durable(digest):
            self.put_object(digest, self.store.read(link))
            self._drafts.update(pack for pack, _ in self.store.packs.copies(digest) if self.store.packs.is_draft(pack))

    def close(self) -> None:
        self._closed = True
        while self._writers:
            self._writers.popitem()[1].close()

    def _is_durable(self, digest: bytes) -> bool:
        return any(self._is_active(pack) for pack, _ in self.store.packs.copies(digest))

    def _is_active(self, pack: str) -> bool:
        if pack not in self._active_packs:
            if not self.store.packs.is_active(pack):
                return False
            self._active_packs.add(pack)
        return True

    def _start_pack(self, audience: int) -> PackWriter:
        with self._lock:
            self._refuse_if_closed()
            if audience not in self._writers:
                self._writers[audience] = self.store.packs.new_pack(audience)
            return self._writers[audience]

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise InvalidInput("this transaction has ended; open another")
