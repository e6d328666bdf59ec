"""Walks the object graph, without needing to know any kind of record."""

from collections import deque
from collections.abc import Iterable, Iterator

import msgspec

from eve_store.errors import InvalidRecord, StoreError
from eve_store.objects.kinds import Directory, JournalEntry, kind_of
from eve_store.objects.records import LINK_KEY, Link, decode, encode_plain, parse_with_links
from eve_store.read.objects import ObjectReader
from eve_store.refs.refs import Ref

Seen = set[tuple[str, str, int]]


class Visit(msgspec.Struct, gc=False):
    """Describes an object that a walk reached. `link.private` is set if no wholly public path leads to it."""

    link: Link
    parent: "Visit | None"
    kind: str = "blob"
    data: bytes = b""
    fault: StoreError | None = None
    directory: Directory | None = None  # already decoded

    def journal_entry(self) -> JournalEntry | None:
        is_entry = self.kind == kind_of(JournalEntry)
        return decode(self.data, JournalEntry, f"record {self.link.id}") if is_entry else None


def walk(
    source: ObjectReader, roots: Iterable[Link], *, seen: Seen | None = None, unfollowed: list[Link] | None = None
) -> Iterator[Visit]:
    """Visit each object once, the public ones first. Records are read and blobs are not.

    A record that cannot be read is yielded with its fault. Given `unfollowed`, private links go there instead.
    """
    seen = set() if seen is None else seen
    queues: tuple[deque[Visit], deque[Visit]] = (deque(), deque())
    for root in roots:
        queues[root.private].append(Visit(root, None))
    for queue in queues if unfollowed is None else queues[:1]:
        while queue:
            visit = queue.popleft()
            # The size is part of the key so that a link that lies about it cannot hide behind an honest one.
            key = (visit.link.id, visit.link.type, visit.link.size)
            if key in seen:
                continue
            seen.add(key)
            if visit.link.type == "blob":
                yield visit
                continue
            links = _open(source, visit)
            yield visit
            # Visits outlive this step as parents, and must not keep every record in memory.
            visit.data, visit.directory = b"", None
            for link in links:
                inherits = visit.link.private and not link.private
                child = link.as_private() if inherits else link
                queues[child.private].append(Visit(child, visit))
    if unfollowed is not None:
        unfollowed += [visit.link for visit in queues[1]]


def _open(source: ObjectReader, visit: Visit) -> list[Link]:
    try:
        visit.data = source.read(visit.link)
    except StoreError as fault:
        visit.kind, visit.fault = "", fault
        return []
    if directory := _as_directory(visit.data):
        visit.kind, visit.directory = kind_of(Directory), directory
        return [*directory.files.values(), *directory.folders.values(), *directory.shards.values()]
    try:
        value, links = parse_with_links(visit.data)
        visit.kind = value["kind"]
        return links
    except StoreError as fault:
        visit.kind, visit.fault = "", InvalidRecord(f"{visit.link.id}: {fault}")
        return []


def _as_directory(data: bytes) -> Directory | None:
    """Decode the kind that holds most links by a short cut: one typed pass in place of three general ones."""
    if not data.startswith(b'{"count":'):
        return None
    try:
        record = decode(data, Directory, "a directory")
    except InvalidRecord:
        return None
    reserved = any(LINK_KEY in names for names in (record.files, record.folders, record.shards))
    return None if reserved or encode_plain(record) != data else record


def walk_refs(source: ObjectReader, refs: Iterable[Ref], seen: Seen | None = None) -> Iterator[tuple[Visit, bool]]:
    """Walk from refs, and say of each object whether it may be absent: private, and under no ref that has had it."""
    seen = set() if seen is None else seen
    targets: tuple[list[Link], list[Link]] = ([], [])
    held: set[str] = set()
    for ref in refs:
        targets[lenient := source.refs.may_withhold(ref)].append(ref.target)
        if lenient:
            held.update(source.refs.held(ref.name))
    for lenient in (False, True):
        for visit in walk(source, targets[lenient], seen=seen):
            yield visit, lenient and visit.link.private and visit.link.id not in held
