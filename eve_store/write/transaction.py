"""Writing: objects go into one new pack, and refs and memo entries follow once it is durable."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from eve_store import limits
from eve_store.disk.durable import Bytes, closing_fd
from eve_store.disk.modes import ANYONE, OWNER, audience_of
from eve_store.disk.parallel import in_batches, ordered_map
from eve_store.disk.source_files import SourceFile
from eve_store.errors import Damage, InvalidInput, LimitExceeded, MissingObject, RefExists, StoreError
from eve_store.objects.chunking import ByteRange, cut, safetensors_cuts
from eve_store.objects.kinds import Content
from eve_store.objects.records import Link, Record, canonical, encode_plain, parse_with_links, record_link
from eve_store.packs.packfile import PackFile, PackWriter, read_frame
from eve_store.read.memo import refuse_second_output
from eve_store.read.walk import walk
from eve_store.refs.refs import Ref

if TYPE_CHECKING:
    from eve_store.store.store import Store

# Up to this size, a sync would cost more than copying the objects again when a ref comes to need them.
DRAFT_BYTES = 256 << 10


class Transaction:
    """Made by `Store.transaction`."""

    def __init__(self, store: "Store", lease: Path) -> None:
        self.store = store
        self._lease = lease
        self._writers: dict[int, PackWriter] = {}  # by audience
        self._lock = threading.Lock()
        self._closed = False
        self._children: dict[str, list[Link]] = {}
        self._whole: set[str] = set()
        self._refs: dict[str, Ref] = {}
        self._checked_refs: set[str] = set()
        self._memo: dict[str, Link] = {}
        self._damaged_packs: set[str] = set()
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
        """Content of any length. Cutting it where its pieces meet lets variants share their common pieces."""
        view = memoryview(data).cast("B")
        return self.put_content(lambda start, stop: bytes(view[start:stop]), len(view), cuts)

    def put_file(self, path: Path) -> Link:
        """A file's content. A link is followed, since the caller named it."""
        with SourceFile(os.fspath(path), follow_symlinks=True) as file:
            audience = self.admit(file.path, audience_of(file.mode))
            return self.put_content(file.read, file.size, safetensors_cuts(file.read, file.size), audience)

    def put_array(self, array: object) -> Link:
        """A numpy array or a torch tensor, in any layout and on any device."""
        from eve_store.read.arrays import put_array

        return put_array(self, array)

    def put_tree(self, path: Path, *, follow_symlinks: bool = False, private: bool = False, pin: bool = False) -> Link:
        """A folder, or a folder holding just the given file.

        `private` marks the files, and leaves their names public. `pin` also records each large file's own SHA-256.
        """
        from eve_store.write.trees import put_tree

        return put_tree(self, Path(path), follow_symlinks=follow_symlinks, private=private, pin=pin)

    def create_ref(self, name: str, link: Link) -> None:
        """Published on commit, which raises RefExists if another writer got there first."""
        self.add_ref(Ref(name, link, now()), checked=False)

    def remember(self, key: str, link: Link) -> None:
        self._refuse_if_closed()
        self.store.memo.refuse_if_different(key, link)
        refuse_second_output(key, self._memo.get(key), link)
        self._memo[key] = link

    def add_ref(self, ref: Ref, *, checked: bool) -> None:
        """`checked` is a promise that everything the ref reaches was put, or kept, in this transaction."""
        self._refuse_if_closed()
        self.store.refs.refuse_if_taken(ref.name)
        if ref.name in self._refs:
            raise RefExists(f"this transaction already creates the ref {ref.name}")
        self._refs[ref.name] = ref
        if checked:
            self._checked_refs.add(ref.name)

    def admit(self, path: str, audience: int) -> int:
        """The audience for a file's content. Every user of a shared store must be able to verify and repack it."""
        if audience == OWNER and self.store.grant:
            raise InvalidInput(
                f"only its owner can read {path}, and the store is shared; "
                "let the group read it and the folders above it (chmod -R g+rX), or use a store of your own"
            )
        return audience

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
        """The quick way for a record of the store's own whose children have all just been put."""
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
        """Writes bytes whose SHA-256 is known, unless a sound copy is here. Being listed is not enough.

        A copy for a wider audience does not serve, and a new copy is for no wider a one than any before it.
        """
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
            self._damaged_packs.add(pack)
        if copies:
            audience = min(audience, *(pack_set.audience(pack) for pack, _ in copies))
        (self._writers.get(audience) or self._start_pack(audience)).add(digest, data)

    def keep(self, link: Link) -> None:
        """Relies on an object that is already stored. One in a draft or a retired pack is copied, as it may be lost."""
        digest = bytes.fromhex(link.id)
        for writer in self._writers.values():
            if digest in writer.offsets:
                return
        if not self._is_durable(digest):
            self.put_object(digest, self.store.read(link))
            self._drafts.update(pack for pack, _ in self.store.packs.copies(digest) if self.store.packs.is_draft(pack))

    def commit(self) -> None:
        refs = [ref if name in self._checked_refs else self._secure(ref) for name, ref in self._refs.items()]
        only_memo = bool(self._memo) and not (refs or self._damaged_packs or self._drafts)
        for audience, writer in self._writers.items():
            writer.finish()
            self.store.packs.publish(writer, draft=only_memo and audience == ANYONE and writer.size <= DRAFT_BYTES)
        self.store.packs.announce_found()
        if not self._lease.exists():
            raise StoreError("gc took this transaction for abandoned and ended its lease; run it again")
        for ref in refs:
            self.store.refs.refuse_if_taken(ref.name)
        for ref in refs:
            self.store.refs.create(ref)
        for key, output in self._memo.items():
            self.store.memo.record(key, output)
        for pack in self._drafts:
            self._delete_if_copied(pack)
        self.store.packs.merge_if_due()
        for pack in self._damaged_packs:
            from eve_store.maintenance.repair import replace_if_healed

            replace_if_healed(self.store, pack)
        if self._memo:
            self.store.memo.trim_if_due(sum(writer.size for writer in self._writers.values()))

    def close(self) -> None:
        self._closed = True
        while self._writers:
            self._writers.popitem()[1].close()

    def _secure(self, ref: Ref) -> Ref:
        """Makes sure that a new ref will find all that it reaches, now and after any gc."""
        absent = set()
        for visit in walk(self.store, self._stored_earlier(ref.target)):
            try:
                if visit.fault:
                    raise visit.fault
                self.keep(visit.link)
            except MissingObject as error:
                if not visit.link.private:
                    raise MissingObject(f"the ref {ref.name} was not created: {error}") from error
                absent.add(visit.link.id)
        if not absent:
            return ref
        refs = self.store.refs
        excusing = [other.target for other in refs.entries() if refs.may_withhold(other)]
        if unexcused := absent - {visit.link.id for visit in walk(self.store, excusing)}:
            raise MissingObject(f"the ref {ref.name} was not created: object {min(unexcused)} is missing")
        return Ref(ref.name, ref.target, ref.time, withheld=True)

    def _stored_earlier(self, root: Link) -> list[Link]:
        """The links by which the graph leaves what this transaction has put."""
        pending, seen, leaving = [root], set(), []
        while pending:
            link = pending.pop()
            if link in seen or link.id in self._whole:
                continue
            seen.add(link)
            if link.id in self._children:
                pending += [child.as_private() if link.private else child for child in self._children[link.id]]
            else:
                leaving.append(link)
        return leaving

    def _delete_if_copied(self, draft: str) -> None:
        with suppress(OSError, StoreError):
            with closing_fd(self.store.packs.open(draft)) as fd:
                spans = PackFile(fd, draft).spans()
            if all(self._is_durable(digest) for digest, _, _ in spans):
                self.store.packs.delete(draft)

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


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
