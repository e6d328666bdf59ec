"""Walks two graphs together, at a cost that follows their difference."""

from collections import deque
from contextlib import suppress
from typing import Any, Literal

import msgspec

from eve_store.errors import Withheld
from eve_store.objects.directories import leaves
from eve_store.objects.kinds import BYTE_KINDS, Directory, kind_of
from eve_store.objects.records import Link, as_link, parse
from eve_store.read.paths import join
from eve_store.read.reader import Reader

_ABSENT = object()


class Difference(msgspec.Struct, frozen=True):
    """Says where two graphs differ.

    Each side is a Link or a plain JSON value, and None on the side that lacks the path.
    """

    path: str
    left: Any
    right: Any
    change: Literal["added", "removed", "changed"] = "changed"


def diff(store: Reader, a: Link, b: Link) -> list[Difference]:
    """List where two graphs differ.

    Files, tensors and withheld records are compared by id; other records field by field.
    """
    walker = _Walker(store)
    walker.pending.append(("", a, b))
    while walker.pending:
        walker.compare_links(*walker.pending.popleft())
    return sorted(walker.found, key=lambda difference: difference.path)


class _Walker:
    def __init__(self, source: Reader) -> None:
        self.found: list[Difference] = []
        self.pending: deque[tuple[str, Link, Link]] = deque()
        self._source = source
        self._opened: set[tuple[str, str]] = set()

    def compare_links(self, path: str, left: Link, right: Link) -> None:
        if (left.id, left.type, left.size) == (right.id, right.type, right.size):
            return
        # A pair that recurs is reported whole, or shared subgraphs would make the listing exponential.
        if left.type == right.type == "record" and (left.id, right.id) not in self._opened:
            self._opened.add((left.id, right.id))
            with suppress(Withheld):
                self._compare_records(path, left, right)
                return
        self.found.append(Difference(path, left, right))

    def _compare_records(self, path: str, left: Link, right: Link) -> None:
        a, b = parse(self._source.read_record(left)), parse(self._source.read_record(right))
        if a["kind"] != b["kind"] or a["kind"] in BYTE_KINDS:
            self.found.append(Difference(path, left, right))
        elif a["kind"] == kind_of(Directory):
            self._compare_folders(path, left, right)
        else:
            self._compare(path, a, b)

    def _compare_folders(self, path: str, left: Link, right: Link, digits: str = "") -> None:
        a, b = self._source.load_directory(left), self._source.load_directory(right)
        if a.shards and a.shards.keys() == b.shards.keys() and len(digits) < 64:
            for digit, shard in a.shards.items():
                if shard != b.shards[digit]:
                    self._compare_folders(path, shard, b.shards[digit], digits + digit)
            return
        (ours, our_programs), (theirs, their_programs) = self._entries(left, digits), self._entries(right, digits)
        self._compare(path, ours, theirs)
        for name in (our_programs ^ their_programs) & ours.keys() & theirs.keys():
            self.found.append(Difference(join(path, name, "executable"), name in our_programs, name in their_programs))

    def _entries(self, link: Link, digits: str) -> tuple[dict[str, Link], set[str]]:
        entries: dict[str, Link] = {}
        executable: set[str] = set()
        for leaf in leaves(self._source.load_directory, link, digits):
            entries |= leaf.files | leaf.folders
            executable.update(leaf.executable)
        return entries, executable

    def _compare(self, path: str, left: Any, right: Any) -> None:
        left, right = as_link(left) or left, as_link(right) or right
        if left is _ABSENT:
            self.found.append(Difference(path, None, right, "added"))
        elif right is _ABSENT:
            self.found.append(Difference(path, left, None, "removed"))
        elif isinstance(left, Link) and isinstance(right, Link):
            if left.private != right.private:
                self.found.append(Difference(join(path, "private"), left.private, right.private))
            if left != right:
                self.pending.append((path, left, right))
        elif isinstance(left, dict) and isinstance(right, dict):
            for key in left | right:
                self._compare(join(path, key), left.get(key, _ABSENT), right.get(key, _ABSENT))
        elif isinstance(left, list) and isinstance(right, list):
            self._compare(path, dict(enumerate(left)), dict(enumerate(right)))
        elif left != right or type(left) is not type(right):
            self.found.append(Difference(path, left, right))
