"""Checks everything that some refs reach: presence, hashes, and the rules of the store's own kinds."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from eve_store import limits
from eve_store.errors import CheckFailed, InvalidRecord, LimitExceeded, MissingObject, StoreError
from eve_store.objects.directories import check_count, check_directory, leaves
from eve_store.objects.kinds import OWN_KINDS, Content, Directory, File, JournalEntry, Signature
from eve_store.objects.records import Link, Record, decode, split_kind
from eve_store.read.paths import Paths
from eve_store.read.reader import Reader
from eve_store.read.scan import unreadable
from eve_store.read.walk import Visit, walk_refs
from eve_store.refs.names import entry_ref, journal_suffix, signature_subject
from eve_store.refs.refs import Ref
from eve_store.refs.related import RelatedRefs
from eve_store.verification.checks import Check

R = TypeVar("R", bound=Record)
_OWN_NAMES = {split_kind(kind)[0] for kind in OWN_KINDS}


class GraphCheck:
    """Checks a graph once, and then holds what it found.

    `moved` are objects that a transfer hashes as it moves them.
    """

    def __init__(self, source: Reader, refs: list[Ref], related: RelatedRefs, moved: Iterable[Link] = ()) -> None:
        self.failures: list[Check] = []
        self.withheld: list[Visit] = []
        self.foreign: list[Visit] = []  # records of other packages' kinds
        self.own: dict[str, tuple[Visit, Record]] = {}
        self.hashed: set[str] = set()
        self.packs: set[str] = set()
        self.bytes = 0
        self.paths = Paths(source, refs)
        self._source, self._related = source, related
        self._blobs: dict[Link, Visit] = {}
        self._shards: set[tuple[str, str]] = set()
        self._optional: set[str] = set()
        self._faulty: set[str] = set()
        self.missing: set[str] = set()
        self._walk(refs)
        for visit, record in self.own.values():
            self._check_own(visit, record)
        self._hash_blobs({(link.id, link.size) for link in moved if link.size <= limits.BLOB_BYTES})
        for ref in refs:
            self._check_reserved_name(ref)

    def is_faulty(self, link: Link, optional: bool) -> bool:
        """Tell whether a fault that was found spoils a ref that reaches this object."""
        return link.id in self._faulty or (link.id in self.missing and not optional)

    def _walk(self, refs: list[Ref]) -> None:
        for visit, optional in walk_refs(self._source, refs):
            link = visit.link
            if optional:
                self._optional.add(link.id)
            if link.type == "blob":
                self._blobs[link] = visit
                continue
            self.packs.update(pack for pack, _ in self._source.packs.copies(bytes.fromhex(link.id)))
            if visit.fault:
                self._unreadable(visit, visit.fault)
                continue
            self.hashed.add(link.id)
            self.bytes += link.size
            with self._checking("records", visit):
                if visit.kind in OWN_KINDS:
                    record = visit.directory or decode(visit.data, OWN_KINDS[visit.kind], f"record {link.id}")
                    self.own[link.id] = visit, record
                elif split_kind(visit.kind)[0] in _OWN_NAMES:
                    raise CheckFailed(f"{visit.kind} is a version that this Eve does not know")
                else:
                    self.foreign.append(visit)

    def _check_own(self, visit: Visit, record: Record) -> None:
        if isinstance(record, Content):
            with self._checking("records", visit):
                self._check_content(visit.link, record)
        elif isinstance(record, Directory):
            with self._checking("records", visit), suppress(KeyError):  # An absent child is reported by itself.
                self._check_directory(visit, record)
        elif isinstance(record, JournalEntry):
            with self._checking("journals", visit), suppress(KeyError):
                self._related.journal_ref(visit.link, record)
                self._check_chain(record)
        elif isinstance(record, Signature):
            from eve_store.verification.signatures import check_signature

            with self._checking("signatures", visit):
                check_signature(record)

    def _check_content(self, link: Link, content: Content) -> None:
        if len(content.parts) == 1:
            found = content.parts[0].id
        else:
            whole, stream = hashlib.sha256(), self._source.stream(link)
            try:
                for data in stream:
                    whole.update(data)
            except StoreError:
                return  # The parts are then read one by one, and reported by their paths.
            self._note_hashed(content.parts)
            found = whole.hexdigest()
        if found != content.sha256:
            raise CheckFailed(f"the content's SHA-256 is {found}, but its record says {content.sha256}")

    def _note_hashed(self, parts: tuple[Link, ...]) -> None:
        for part in parts:
            if self._blobs.pop(part, None) or self._blobs.pop(part.as_private(), None):
                self.hashed.add(part.id)
                self.bytes += part.size
                self.packs.update(pack for pack, _ in self._source.packs.copies(bytes.fromhex(part.id)))

    def _check_directory(self, visit: Visit, record: Directory) -> None:
        check_count(record)
        check_directory(record)
        if record.shards:
            self._check_shards(visit)
        below = [self._loaded(link, Directory) for link in (*record.folders.values(), *record.shards.values())]
        count = len(record.files) + len(record.folders) + sum(child.count for child in below)
        size = sum(child.size for child in below) + sum(
            link.size if link.type == "blob" else self._file_size(link) for link in record.files.values()
        )
        if (count, size) != (record.count, record.size):
            raise CheckFailed(f"a folder declares {record.count} entries of {record.size} bytes, not {count} of {size}")

    def _check_shards(self, visit: Visit) -> None:
        """Check a sharded folder from its top.

        Only the top of a sharded folder knows which digits each name below it must have.
        """
        parent = self.own.get(visit.parent.link.id, (None, None))[1] if visit.parent else None
        if not (isinstance(parent, Directory) and parent.shards):
            for _ in leaves(lambda link: self._loaded(link, Directory), visit.link, seen=self._shards):
                pass

    def _check_chain(self, entry: JournalEntry) -> None:
        if (entry.event == "resume") != (entry.number > 0):
            raise CheckFailed(f"{entry_ref(entry)} has the number {entry.number}")
        if entry.event == "start":
            return
        if len(entry.after) != 1:
            raise CheckFailed(f"{entry_ref(entry)} does not link to exactly one earlier entry")
        earlier = self._loaded(entry.after[0], JournalEntry)
        same_stage = (earlier.name, earlier.replication, earlier.stage) == (entry.name, entry.replication, entry.stage)
        if not same_stage or earlier.event == "result" or entry.number not in (0, earlier.number + 1):
            raise CheckFailed(f"{entry_ref(entry)} cannot follow {entry_ref(earlier)}")

    def _check_reserved_name(self, ref: Ref) -> None:
        if ref.target.type == "record" and ref.target.id not in self.hashed:
            return
        record = self.own[ref.target.id][1] if ref.target.id in self.own else None
        if suffix := journal_suffix(ref.name):
            with suppress(StoreError):  # Such an entry has already failed.
                if not isinstance(record, JournalEntry) or entry_ref(record) != suffix:
                    self.failures.append(Check("journals", "failed", "the ref does not hold its entry", ref.name))
        elif signature_subject(ref.name) and not (
            isinstance(record, Signature) and ref.name.endswith(f"/{record.subject}/{record.key}")
        ):
            self.failures.append(Check("signatures", "failed", "the ref does not hold its signature", ref.name))

    def _hash_blobs(self, spared: set[tuple[str, int]]) -> None:
        unread = [link for link in self._blobs if (link.id, link.size) not in spared] if spared else self._blobs
        for link, fault in list(unreadable(self._source, unread, self.packs)):
            self._unreadable(self._blobs.pop(link), fault)
        self.hashed.update([link.id for link in self._blobs])
        self.bytes += sum([link.size for link in self._blobs])

    def _loaded(self, link: Link, *into: type[R]) -> R:
        """Return a record that was read, or raise KeyError for one that could not be."""
        if link.type == "record" and link.id not in self.hashed:
            raise KeyError(link.id)
        record = self.own[link.id][1] if link.type == "record" and link.id in self.own else None
        if not isinstance(record, into):
            raise CheckFailed(f"{link.id} is not the {into[0].__name__} record that belongs there")
        return record

    def _file_size(self, link: Link) -> int:
        kinds: tuple[type[File | Content], ...] = (File, Content)
        return self._loaded(link, *kinds).size

    def _unreadable(self, visit: Visit, fault: StoreError) -> None:
        if not isinstance(fault, MissingObject):
            name = "records" if isinstance(fault, InvalidRecord | LimitExceeded) else "objects"
            self._fail(name, visit, fault)
        elif visit.link.id in self._optional and visit.link.private:
            self.withheld.append(visit)
        else:
            self.missing.add(visit.link.id)
            detail = f"object {visit.link.id} is missing{self._source.packs.explain_absence()}"
            self.failures.append(Check("objects", "failed", detail, self.paths.of(visit)))

    @contextmanager
    def _checking(self, name: str, visit: Visit) -> Iterator[None]:
        try:
            yield
        except StoreError as fault:
            self._fail(name, visit, fault)

    def _fail(self, name: str, visit: Visit, fault: StoreError) -> None:
        self._faulty.add(visit.link.id)
        self.failures.append(Check(name, "failed", str(fault), self.paths.of(visit)))
