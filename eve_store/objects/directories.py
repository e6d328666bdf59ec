"""Builds and checks directory records: how names are spelled in them, and how large ones are sharded."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from eve_store import limits
from eve_store.errors import InvalidRecord, LimitExceeded
from eve_store.objects.kinds import Directory
from eve_store.objects.records import Link
from eve_store.system import WINDOWS

SHARD_ENTRIES = 1024
_ESCAPED = "[%\udc80-\udcff]|^\\$"


class DirectoryEntry(NamedTuple):
    """Describes a file or folder, with what it adds to its parent's totals."""

    name: str
    link: Link
    size: int
    count: int = 1  # type: ignore[assignment]
    is_folder: bool = False
    executable: bool = False


def spell_file_name(name: str) -> str:
    """Escape bytes that are not UTF-8, the escape character, and the `$` that would imitate a link's key."""
    if name.isascii() and "%" not in name and "$" not in name:
        return name
    text = name if WINDOWS else os.fsencode(name).decode(errors="surrogateescape")
    return re.sub(_ESCAPED, lambda match: f"%{ord(match[0]) & 0xFF:02x}", text)


def file_name(spelled: str) -> str:
    """Undo `spell_file_name`, and refuse any name that would take a checkout out of its folder."""
    name = spelled
    if not name.isascii() or "%" in name:
        raw = unquote_to_bytes(spelled)
        name = raw.decode(errors="surrogateescape") if WINDOWS else os.fsdecode(raw)
    if name in ("", ".", "..") or "/" in name or "\0" in name or spell_file_name(name) != spelled:
        raise InvalidRecord(f"a directory holds the illegal name {spelled[:300]!r}")
    return name


def shard_key(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


def build_directory(
    entries: list[DirectoryEntry], put: Callable[[Directory], Link], depth: int = 0
) -> tuple[Link, Directory]:
    """Store a folder's records.

    They are sharded by the digits of each name's hash, so that one changed file changes one shard at each depth.
    """
    count, size = sum(entry.count for entry in entries), sum(entry.size for entry in entries)
    if len(entries) <= SHARD_ENTRIES:
        files = {entry.name: entry.link for entry in entries if not entry.is_folder}
        folders = {entry.name: entry.link for entry in entries if entry.is_folder}
        executable = tuple(sorted(entry.name for entry in entries if entry.executable))
        record = Directory(count, size, files, folders, executable, {})
    else:
        groups: dict[str, list[DirectoryEntry]] = {}
        for entry in entries:
            groups.setdefault(shard_key(entry.name)[depth], []).append(entry)
        shards = {digit: build_directory(group, put, depth + 1)[0] for digit, group in groups.items()}
        record = Directory(count, size, {}, {}, (), shards)
    return put(record), record


def check_count(record: Directory, what: str = "a folder") -> None:
    if record.count > limits.TREE_ENTRIES:
        raise LimitExceeded(f"{what} has {record.count:,} entries, past the limit of {limits.TREE_ENTRIES:,}")


def check_directory(record: Directory) -> None:
    """Check the rules that one directory record can break by itself."""
    names = [*record.files, *record.folders]
    joined = "/".join(["", *names, ""])
    # One pass over all the names at once clears the usual case.
    if re.search(r"[%$\0]|/\.{0,2}/", joined) or joined.count("/") != len(names) + 1:
        for name in names:
            file_name(name)
    if record.files.keys() & record.folders.keys():
        raise InvalidRecord("a directory holds a file and a folder of the same name")
    if not record.files.keys() >= set(record.executable):
        raise InvalidRecord("a directory marks as executable a file that it does not hold")
    if record.shards and (names or not record.shards.keys() <= set("0123456789abcdef")):
        raise InvalidRecord("a sharded directory may hold only shards, each under a hexadecimal digit")


def leaves(
    load: Callable[[Link], Directory], link: Link, digits: str = "", seen: set[tuple[str, str]] | None = None
) -> Iterator[Directory]:
    """Yield the records that hold a folder's entries. Each name is checked to be in its shard, so none can occur twice.

    Shards that an earlier call with the same `seen` met in the same place are skipped.
    """
    seen = set() if seen is None else seen
    if (link.id, digits) in seen:
        return
    seen.add((link.id, digits))
    record = load(link)
    check_directory(record)
    names = [*record.files, *record.folders]
    if digits and (len(digits) > 64 or not (names or record.shards)):
        raise InvalidRecord("a directory has an empty shard, or shards nested too deeply")
    if digits and not all(shard_key(name).startswith(digits) for name in names):
        raise InvalidRecord("a directory holds a name in the wrong shard")
    if not record.shards:
        yield record
    for digit, shard in record.shards.items():
        yield from leaves(load, shard.as_private() if link.private else shard, digits + digit, seen)
