"""Looks at objects and refs, for `show`, `cat`, `refs` and `log`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from eve_store.errors import StoreError
from eve_store.objects.kinds import BYTE_KINDS
from eve_store.objects.records import Link, parse
from eve_store.read.lookup import look_up
from eve_store.read.reader import Reader
from eve_store.read.walk import walk
from eve_store.refs.names import entry_ref
from eve_store.refs.refs import Ref


class Shown(msgspec.Struct, frozen=True):
    """Describes an object. `record` is None for a blob."""

    id: str
    kind: str
    size: int
    private: bool
    record: dict[str, Any] | None


class RefSummary(msgspec.Struct, frozen=True):
    """Describes a ref. `withheld` says that private objects may be absent."""

    name: str
    id: str
    kind: str
    time: str
    withheld: bool


def show(store: Reader, target: str | Link, path: str = "") -> Shown:
    link = _locate(store, target, path)
    record = parse(store.read(link)) if link.type == "record" else None
    return Shown(link.id, record["kind"] if record else "blob", link.size, link.private, record)


def cat(store: Reader, target: str | Link, path: str = "", *, raw: bool = False) -> Iterator[bytes]:
    """Yield the bytes of a file or tensor.

    For anything else, or with `raw`, the bytes of which the id is the SHA-256.
    """
    link = _locate(store, target, path)
    if not raw and store.kind(link) in BYTE_KINDS:
        return store.stream(link)
    return iter([store.read(link)])


def list_refs(store: Reader, prefix: str = "") -> list[RefSummary]:
    return [_summary(store, ref) for ref in store.refs.entries(prefix)]


def log(store: Reader, target: str | None = None) -> list[RefSummary]:
    """List refs in the order of their creation: all, or one and the journal entries that it reaches."""
    if target is None:
        return sorted(list_refs(store), key=lambda summary: summary.time)
    link, refs = look_up(store, target)
    events = {}
    for visit in walk(store, [link]):
        if visit.fault and not visit.link.private:
            raise visit.fault
        if entry := visit.journal_entry():
            events[visit.link.id] = RefSummary(entry_ref(entry), visit.link.id, visit.kind, entry.time, withheld=False)
    events |= {ref.target.id: _summary(store, ref) for ref in refs}
    return sorted(events.values(), key=lambda summary: summary.time)


def _locate(store: Reader, target: str | Link, path: str) -> Link:
    link = store.resolve(target) if isinstance(target, str) else target
    if not path:
        return link
    from eve_store.read.paths import follow

    return follow(store, link, path)


def _summary(store: Reader, ref: Ref) -> RefSummary:
    try:
        kind = store.kind(ref.target)
    except StoreError:
        kind = "unreadable"
    return RefSummary(ref.name, ref.target.id, kind, ref.time, store.refs.may_withhold(ref))
