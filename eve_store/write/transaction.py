"""Commits transactions: objects go into one new pack, and refs and memo entries follow once it is durable."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from eve_store.disk.durable import closing_fd, name_the_full_disk
from eve_store.disk.modes import ANYONE
from eve_store.errors import MissingObject, RefExists, StoreError
from eve_store.objects.records import Link
from eve_store.packs.packfile import PackFile
from eve_store.read.memo import refuse_second_output
from eve_store.read.walk import walk
from eve_store.refs.refs import Ref
from eve_store.write.objects import ObjectWriter
from eve_store.write.store_files import StoreFiles

# Up to this size, a sync would cost more than copying the objects again when a ref comes to need them.
DRAFT_BYTES = 256 << 10


class Transaction(ObjectWriter):
    """Gathers objects, refs and memo entries, and commits them in that order. `Store.transaction` makes one."""

    def __init__(self, store: StoreFiles, lease: Path) -> None:
        super().__init__(store)
        self._lease = lease
        self._refs: dict[str, Ref] = {}
        self._checked_refs: set[str] = set()
        self._memo: dict[str, Link] = {}

    def put_array(self, array: object) -> Link:
        """Store a numpy array or a torch tensor, in any layout and on any device."""
        from eve_store.write.arrays import put_array

        return put_array(self, array)

    def put_tree(self, path: Path, *, follow_symlinks: bool = False, private: bool = False, pin: bool = False) -> Link:
        """Store a folder, or a folder holding just the given file.

        `private` marks the files, and leaves their names public. `pin` also records each large file's own SHA-256.
        """
        from eve_store.write.trees import put_tree

        return put_tree(self, Path(path), follow_symlinks=follow_symlinks, private=private, pin=pin)

    def create_ref(self, name: str, link: Link) -> None:
        """Create a ref on commit, which raises RefExists if another writer got there first."""
        self.add_ref(Ref(name, link, now()), checked=False)

    def remember(self, key: str, link: Link) -> None:
        self._refuse_if_closed()
        self.store.memo.refuse_if_different(key, link)
        refuse_second_output(key, self._memo.get(key), link)
        self._memo[key] = link

    def add_ref(self, ref: Ref, *, checked: bool) -> None:
        """Create this very ref on commit.

        `checked` is a promise that everything the ref reaches was put, or kept, in this transaction.
        """
        self._refuse_if_closed()
        self.store.refs.refuse_if_taken(ref.name)
        if ref.name in self._refs:
            raise RefExists(f"this transaction already creates the ref {ref.name}")
        self._refs[ref.name] = ref
        if checked:
            self._checked_refs.add(ref.name)

    def commit(self) -> None:
        refs = [ref if name in self._checked_refs else self._secure(ref) for name, ref in self._refs.items()]
        only_memo = bool(self._memo) and not (refs or self.damaged_packs or self._drafts)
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
            self.store.memo.unpin(ref.name)
        for key, output in self._memo.items():
            self.store.memo.record(key, output)
        for pack in self._drafts:
            self._delete_if_copied(pack)
        self.store.packs.merge_if_due()
        if self._memo:
            self.store.memo.trim_if_due(sum(writer.size for writer in self._writers.values()))

    def _secure(self, ref: Ref) -> Ref:
        """Make sure that a new ref will find all that it reaches, now and after any gc."""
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
        """Return the links by which the graph leaves what this transaction has put."""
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


@contextmanager
def open_transaction(store: StoreFiles) -> Iterator[Transaction]:
    with store.hold() as lease:
        transaction = Transaction(store, lease)
        try:
            yield transaction
            transaction.commit()
        except OSError as error:
            name_the_full_disk(error, store.path)
            raise
        finally:
            transaction.close()


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
