"""Reads objects out of a set of packs. Every byte returned has been hashed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar, overload

from eve_store import limits
from eve_store.disk.durable import closing_fd
from eve_store.errors import Damage, InvalidRecord, LimitExceeded, MissingObject, Withheld
from eve_store.objects.kinds import Content, Directory, File, Tensor
from eve_store.objects.records import Link, Record, decode, links_in
from eve_store.packs.pack_set import PackSet
from eve_store.packs.packfile import read_object
from eve_store.refs.refs import Refs

if TYPE_CHECKING:
    from types import UnionType

    from eve_store.objects.expansion_budget import ExpansionBudget

R = TypeVar("R", bound=Record)


class ObjectReader:
    """Reads single objects, and the parts of one file. `Reader` adds the calls that are built on these."""

    def __init__(self, pack_set: PackSet, refs: Refs, budget: "ExpansionBudget | None" = None) -> None:
        self.packs = pack_set
        self.refs = refs
        self.budget = budget
        self._behind_private: set[str] = set()  # what the records that were loaded through private links link to

    def read(self, link: Link) -> bytes:
        """Return the bytes of one object."""
        if link.size > (limit := limits.BLOB_BYTES if link.type == "blob" else limits.RECORD_BYTES):
            raise LimitExceeded(f"{link.type} {link.id} declares {link.size:,} bytes, past the limit of {limit:,}")
        if self.budget and link.type == "record":
            self.budget.parse(link)
        data = self.fetch(link.id, private=link.private)
        if len(data) != link.size:
            raise InvalidRecord(f"{link.type} {link.id} has {len(data):,} bytes, but its link says {link.size:,}")
        return data

    def fetch(self, id: str, *, private: bool = False) -> bytes:
        """Return the bytes of an object that is known only by its id."""
        digest = bytes.fromhex(id)
        private = private or id in self._behind_private
        fault = None
        for pack, offset in self.packs.candidates(digest, insist=not private):
            try:
                fd = self.packs.open(pack)
            except (FileNotFoundError, PermissionError):
                continue
            try:
                return read_object(fd, offset, digest)
            except (Damage, OSError) as error:
                if not self.packs.is_draft(pack):
                    fault = f"object {id} in {self.packs.label(pack)} is damaged: {error}"
            finally:
                os.close(fd)
        if fault:
            raise Damage(fault)
        doubt = self.packs.explain_absence()
        if private:
            raise Withheld(f"private object {id} is not here{doubt}")
        raise MissingObject(f"object {id} is missing{doubt}")

    def has(self, link: Link) -> bool:
        """Tell whether the object is present. Only reading it shows that it is sound."""
        digest = bytes.fromhex(link.id)
        for pack, offset in self.packs.candidates(digest, insist=False):
            with suppress(FileNotFoundError, PermissionError, Damage), closing_fd(self.packs.open(pack)) as fd:
                if self.packs.is_draft(pack):
                    read_object(fd, offset, digest)
                return True
        return False

    @overload
    def load(self, link: Link, into: type[R]) -> R: ...
    @overload
    def load(self, link: Link, into: "UnionType") -> Any: ...
    def load(self, link: Link, into: Any) -> Any:
        """Decode a record as the given type, or as the member of a union that its kind selects."""
        return decode(self.read_record(link), into, f"record {link.id}")

    def load_by_id(self, id: str, into: type[R], *, private: bool = False) -> R:
        """Decode a record that is known only by its id."""
        return decode(self.fetch(id, private=private), into, f"record {id}")

    def load_directory(self, link: Link) -> Directory:
        return self.load(link, Directory)

    def kind(self, link: Link) -> str:
        """Return a record's kind, or "blob"."""
        if link.type == "blob":
            return "blob"
        kind = decode(self.read_record(link), dict[str, Any], f"record {link.id}").get("kind")
        if not isinstance(kind, str):
            raise InvalidRecord(f"record {link.id} has no kind")
        return kind

    def describe(self, link: Link) -> Content | Tensor:
        """Return the record of some content or of a tensor.

        A file of a tree is described as content, which may read it.
        """
        if link.type == "blob":
            return Content(link.size, link.id, (link,) if link.size else ())
        record: File | Content | Tensor = self.load(link, File | Content | Tensor)
        if not isinstance(record, File):
            return record
        whole = hashlib.sha256()
        for data in self.stream(link):
            whole.update(data)
        return Content(record.size, whole.hexdigest(), record.parts)

    def parts(self, link: Link) -> tuple[Link, ...]:
        """Return the blobs of a file, content or tensor, private if it is."""
        parts: tuple[Link, ...] = (link,) if link.type == "blob" else self.load(link, File | Content | Tensor).parts
        return tuple(part.as_private() for part in parts) if link.private else parts

    def stream(self, link: Link) -> Iterator[bytes]:
        """Yield a file's, content's or tensor's bytes, part by part.

        An overall SHA-256 is checked by `verify`, not here.
        """
        parts = self.parts(link)
        if self.budget:
            self.budget.join(link, parts)
        return self.read_each(parts)

    def read_each(self, links: Iterable[Link]) -> Iterator[bytes]:
        """Yield the bytes of many objects, in order, with threads reading ahead."""
        from eve_store.disk.parallel import in_batches, ordered_map

        for batch in ordered_map(lambda batch: [self.read(link) for link in batch], in_batches(links)):
            yield from batch

    def read_bytes(self, link: Link) -> bytes:
        return b"".join(self.stream(link))

    def read_record(self, link: Link) -> bytes:
        """Return a record's bytes.

        If it is private, its absent descendants are from then on Withheld, and not missing.
        """
        if link.type != "record":
            raise InvalidRecord(f"{link.id} is a blob, not a record")
        data = self.read(link)
        if link.private or link.id in self._behind_private:
            self._behind_private.update(child.id for child in links_in(data) if not child.private)
        return data
