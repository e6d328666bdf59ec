"""The leak scan of `eve release`, `eve-store pack --public` and a public push. It goes by content, never by name."""

import binascii
import hashlib
import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from eve_runner.release.escapes import escaped_strings, is_json, unescaped
from eve_runner.release.places import Places
from eve_runner.release.private_keys import holds_private_key
from eve_runner.release.text import as_text
from eve_runner.runs.provenance import Package
from eve_runner.runs.receipt import unversioned
from eve_runner.runs.registry import run_kinds
from eve_runner.runs.secrets import PAYLOAD, TOKENS, WEIGHTS, Secrets, ancestors, kind_name
from eve_store import (
    BYTE_KINDS,
    Content,
    File,
    Leak,
    Link,
    PrivateFiles,
    Publication,
    Tensor,
    Visit,
    is_eves_own,
    some_of,
)

if TYPE_CHECKING:
    from eve_runner.release.fingerprints import Fingerprints

ENVELOPE = b"EEB1"
SMALL = 1 << 16  # an object up to this size is fingerprinted closely, however much else there is
EDGE = 1 << 15  # this much of each side of a cut between blobs is scanned again, joined
_ENCODED = re.compile(rb"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{160,}")

SHIPPED = (".py", ".pyi", ".typed", ".toml", ".css", ".typ")


def scan(publication: Publication) -> Iterator[Leak]:
    """The entry point for `eve_store.leak_scanners`."""
    scanner = Scanner(publication)
    yield from scanner.objects()
    yield from scanner.withheld()


class Scanner:
    def __init__(self, publication: Publication, allowed: Iterable[str] = ()) -> None:
        """`allowed` is text to let through, or the name of a ref whose private files may be published."""
        self._store, self._allowed = publication.store, list(allowed)
        self._secrets = Secrets(publication, {unversioned(it.receipt): it.privacy for it in run_kinds()})
        self._places = Places(self._secrets.paths, self._secrets.hosts, self._allowed)
        for visit in self._secrets.public:
            if visit.link.type == "blob" and "eve.package" in ancestors(visit):
                self._places.ignore_words_of(self._store.read(visit.link))

    def objects(self) -> Iterator[Leak]:
        """Yields what is wrong with each public object."""
        secrets, visits = self._secrets, self._secrets.public
        yield from (leak for kind in secrets.kinds for leak in kind.leaks() if not leak.withheld)
        captures = {tag for kind in secrets.kinds for tag in kind.captures}
        hidden = secrets.holds.keys() - {tag for kind in secrets.kinds for tag in kind.may_show}
        # Captures are the bulk, and can hold no secret if there are only weights.
        skipped = captures if set(secrets.digests.values()) <= {WEIGHTS} else set()
        visits = [it for it in visits if it.link.type == "record" or skipped.isdisjoint(ancestors(it))]
        for visit, data in zip(visits, self._store.read_each([it.link for it in visits]), strict=True):
            kinds = set(ancestors(visit))
            is_source = "eve.package" in kinds
            findings = list(self._contents(data, visit.link.id, is_source))
            if visit.kind in BYTE_KINDS and kinds.isdisjoint(skipped):
                seams = self._seams(self._store.load(visit.link, File | Content | Tensor).parts)
                findings += (it for seam in seams for it in self._contents(seam, None, is_source))
            holder = kind_name(visit.parent) if visit.parent else ""
            if holder in hidden and kind_name(visit) in ("eve.tensor", "eve.content"):
                findings.append(secrets.holds[holder])
            if self._may_be_a_copy(visit):
                findings += self._copies(data, visit.link.id) if visit.link.type == "blob" else self._cut_copies(visit)
            findings += (
                it for kind in secrets.kinds for it in kind.findings(visit, self._allowed, self._private_bytes)
            )
            for finding in dict.fromkeys(findings):
                if not (finding == WEIGHTS and kinds & captures):
                    yield Leak(visit.link, f"holds {finding}")

    def withheld(self) -> Iterator[Leak]:
        """Yields the runs that stay behind although their authors did not ask for that."""
        return (leak for kind in self._secrets.kinds for leak in kind.leaks() if leak.withheld)

    def findings(self, data: bytes, sha256: str | None = None, is_source: bool = False) -> Iterator[str]:
        """Names what is private in these bytes. Source code was chosen for publication, whoever keeps a copy."""
        sha256 = sha256 or hashlib.sha256(data).hexdigest()
        yield from self._contents(data, sha256, is_source)
        yield from () if is_source else self._copies(data, sha256)

    def _seams(self, parts: tuple[Link, ...]) -> Iterator[bytes]:
        """Yields the bytes around each cut of a file, where a secret may lie half in one blob and half in the next."""
        before = b""
        for data in self._store.read_each(parts if len(parts) > 1 else ()):
            if before:
                yield _whole_words(before, data[:EDGE])
            before = (before + data[-EDGE:])[-EDGE:]

    def _contents(self, data: bytes, sha256: str | None, is_source: bool) -> Iterator[str]:
        yield from self._private_bytes(data, sha256)
        if (text := as_text(data)) is None:
            yield from self._places.in_binary(data)
            return
        if (recoded := text.encode()) != data:
            yield from self._places.known_paths_in(data)
            yield from self._private_bytes(data := recoded)
        runs = _ENCODED.findall(data)
        for decoded in (it for run in runs for it in _decodings(run)):
            yield from self._private_bytes(decoded)
            if is_json(data) and not is_source:
                yield from self._whole_file(decoded)
        if not is_source:
            yield from (it for reading in unescaped(data) for it in self._private_bytes(reading))
            yield from (it for string in escaped_strings(data) for it in self._whole_file(string))
        yield from self._places.in_text(_ENCODED.sub(b" ", data).decode() if runs else text, is_source)

    def _whole_file(self, value: bytes) -> Iterator[str]:
        """Names the private file that a value in JSON is a copy of, however short it is."""
        sha256 = hashlib.sha256(value).hexdigest()
        if (label := self._secrets.digests.get(sha256)) and _is_telling(value):
            yield label
        yield from self._copies(value, sha256)

    def in_binary(self, data: bytes) -> Iterator[str]:
        """Scans a PDF's own syntax, whose names look like paths."""
        sha256 = hashlib.sha256(data).hexdigest()
        yield from self._private_bytes(data, sha256)
        yield from self._copies(data, sha256)
        yield from self._places.known_paths_in(data)

    def _may_be_a_copy(self, visit: Visit) -> bool:
        """What Eve computed or ships is no secret because somebody keeps an export or an installation in the store."""
        if visit.link.type == "record" and visit.kind not in BYTE_KINDS:
            return False
        file = visit
        while file.parent and not is_eves_own(file.parent.kind):
            file = file.parent
        return file.parent is None or file.link.id in self._stray_files

    @cached_property
    def _stray_files(self) -> set[str]:
        """Gives the files that lie among Eve's source, but are of no kind that it ships."""
        packages = [self._store.load(it.link, Package) for it in self._secrets.public if kind_name(it) == "eve.package"]
        return {link.id for it in packages for name, link in it.files.items() if not name.endswith(SHIPPED)}

    @cached_property
    def _private_files(self) -> PrivateFiles:
        return PrivateFiles(self._store)

    def _copies(self, data: bytes, sha256: str) -> list[str]:
        holders = self._private_files.holding_bytes(data, sha256)
        return self._as_findings(holders) if holders and _is_telling(data) else []

    def _cut_copies(self, visit: Visit) -> list[str]:
        record = self._store.load(visit.link, File | Content | Tensor)
        holders = self._private_files.holding_parts(record)
        is_telling = holders and any(_is_telling(self._store.read(part)) for part in record.parts)
        return self._as_findings(holders) if is_telling else []

    def _as_findings(self, holders: list[str]) -> list[str]:
        refs = some_of([name for name in holders if name not in self._allowed], 3)
        remedy = "if it is no secret, drop that ref, or give `eve release` its name as --allow"
        return [f"a copy of a file that was added as private under {refs}; {remedy}"] if refs else []

    def _private_bytes(self, data: bytes, sha256: str | None = None) -> Iterator[str]:
        label = self._secrets.digests.get(sha256 or hashlib.sha256(data).hexdigest())
        if label and _is_telling(data):
            yield label
        elif data.startswith(ENVELOPE) and data[8:10] == b'{"':
            yield PAYLOAD
        elif self._secrets.blobs or self._secrets.files:
            yield from sorted(self._fingerprints.labels_in(data))
        if self._secrets.rows:
            yield from sorted(self._row_fingerprints.labels_in(data))
        if holds_private_key(data) and holds_private_key(self._places.without_allowed(data)):
            yield "a private key"

    @cached_property
    def _row_fingerprints(self) -> "Fingerprints":
        from eve_runner.release.fingerprints import ROW_WINDOW, Fingerprints

        index = Fingerprints(ROW_WINDOW)
        for rows, label in self._secrets.rows:
            index.add(label, memoryview(rows), ROW_WINDOW // 2)
        return index

    @cached_property
    def _fingerprints(self) -> "Fingerprints":
        from eve_runner.release.fingerprints import WINDOW, Fingerprints, stride_for

        blobs, files, index = self._secrets.blobs, self._secrets.files, Fingerprints()
        stride = stride_for(sum(link.size for link in blobs) + sum(path.stat().st_size for path in files))
        for label, data in zip(blobs.values(), self._store.read_each(blobs), strict=True):
            # An envelope's header is also in its public record.
            start = 8 + int.from_bytes(data[4:8], "little") if data.startswith(ENVELOPE) else 0
            for spelling in _spellings(data) if label == TOKENS else [data]:
                index.add(label, memoryview(spelling)[start:], WINDOW if len(data) <= SMALL else stride)
        for path, label in files.items():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                index.add(label, memoryview(mapped), WINDOW if len(mapped) <= SMALL else stride)
        return index


def _whole_words(before: bytes, after: bytes) -> bytes:
    """Joins two edges, less a word at each end, since the stump of a web address could pass for a path."""
    return before[before.find(b" ", 0, len(before) // 2) + 1 :] + after[: max(after.rfind(b" ", EDGE // 2), 0) or None]


def _is_telling(data: bytes) -> bool:
    """A public array of zeros, or an empty file, gives nothing of a private one away."""
    return any(len(set(data[:stop])) > 4 for stop in (4096, None))


def _spellings(tokens: bytes) -> Iterator[bytes]:
    """Yields the ways in which ids are commonly saved."""
    import numpy as np

    ids = np.frombuffer(tokens, "<i8")
    yield from (ids.astype(dtype).tobytes() for dtype in ("<i8", "<i4", "<u2"))
    yield from (separator.join(map(str, ids.tolist())).encode() for separator in (",", ", ", " ", "\n"))


def _decodings(run: bytes) -> Iterator[bytes]:
    """Decodes as base64, which is how a record or a page embeds bytes, and as hexadecimal."""
    yield binascii.a2b_base64((run[:-1] if len(run) % 4 == 1 else run) + b"==")
    with suppress(binascii.Error):
        yield binascii.a2b_hex(run[: len(run) // 2 * 2])
