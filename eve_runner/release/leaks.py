"""The leak scan of `eve release`, `eve-store pack --public` and a public push. It goes by content, never by name."""

import binascii
import hashlib
import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from eve_runner.release.places import Places
from eve_runner.release.secrets import CAPTURE, HOLDS, MAY_SHOW, PAYLOAD, TOKENS, WEIGHTS, Secrets, ancestors, kind_name
from eve_store import Leak, Publication

if TYPE_CHECKING:
    from eve_runner.release.fingerprints import Fingerprints

ENVELOPE = b"EEB1"
SMALL = 1 << 16  # an object up to this size is fingerprinted closely, however much else there is
_ENCODED = re.compile(rb"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{160,}")
# A captured input of block 0 may be a row of the embedding matrix, and the spec chose to publish it.
CAPTURES = {"eve.outputs", "eve.source-rows"}


def scan(publication: Publication) -> Iterator[Leak]:
    """The entry point for `eve_store.leak_scanners`."""
    return Scanner(publication).objects()


class Scanner:
    def __init__(self, publication: Publication, allowed: Iterable[str] = ()) -> None:
        self._store, self._secrets = publication.store, Secrets(publication)
        self._places = Places(self._secrets.paths, self._secrets.hosts, allowed)
        for visit in self._secrets.public:
            if visit.link.type == "blob" and "eve.package" in ancestors(visit):
                self._places.ignore_words_of(self._store.read(visit.link))

    def objects(self) -> Iterator[Leak]:
        """What is wrong with each public object."""
        visits = self._secrets.public
        if set(self._secrets.digests.values()) <= {WEIGHTS}:  # then captures, which are the bulk, can hold no secret
            visits = [it for it in visits if it.link.type == "record" or CAPTURES.isdisjoint(ancestors(it))]
        for visit, data in zip(visits, self._store.read_each([it.link for it in visits]), strict=True):
            kinds = set(ancestors(visit))
            findings = list(self.findings(data, visit.link.id, is_source="eve.package" in kinds))
            holder = kind_name(visit.parent) if visit.parent else ""
            if holder in HOLDS and holder not in MAY_SHOW and kind_name(visit) in ("eve.tensor", "eve.content"):
                findings.append(HOLDS[holder])
            for finding in dict.fromkeys(findings):
                if not (finding == WEIGHTS and kinds & CAPTURES):
                    yield Leak(visit.link, f"holds {finding}")

    def findings(self, data: bytes, sha256: str | None = None, is_source: bool = False) -> Iterator[str]:
        """What these bytes hold that is private."""
        yield from self._private_bytes(data, sha256)
        try:
            text = None if b"\0" in data else data.decode()
        except UnicodeDecodeError:
            text = None
        if text is None:
            yield from self._places.in_binary(data)
            return
        runs = _ENCODED.findall(data)
        for decoded in (it for run in runs for it in _decodings(run)):
            yield from self._private_bytes(decoded)
        yield from self._places.in_text(_ENCODED.sub(b" ", data).decode() if runs else text, is_source)

    def in_binary(self, data: bytes) -> Iterator[str]:
        """For a PDF's own syntax, whose names look like paths."""
        yield from self._private_bytes(data)
        yield from self._places.in_binary(data)

    def _private_bytes(self, data: bytes, sha256: str | None = None) -> Iterator[str]:
        label = self._secrets.digests.get(sha256 or hashlib.sha256(data).hexdigest())
        if label and len(set(data[:4096])) > 4:  # a public array of zeros gives nothing of a private one away
            yield label
        elif data.startswith(ENVELOPE) and data[8:10] == b'{"':
            yield PAYLOAD
        elif self._secrets.blobs or self._secrets.files or self._secrets.rows:
            yield from sorted(self._fingerprints.labels_in(data))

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
        for data in self._secrets.rows:
            index.add(CAPTURE, memoryview(data), WINDOW if len(data) <= SMALL else stride)
        for path, label in files.items():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                index.add(label, memoryview(mapped), WINDOW if len(mapped) <= SMALL else stride)
        return index


def _spellings(tokens: bytes) -> Iterator[bytes]:
    """The ways in which ids are commonly saved."""
    import numpy as np

    ids = np.frombuffer(tokens, "<i8")
    yield from (ids.astype(dtype).tobytes() for dtype in ("<i8", "<i4", "<u2"))
    yield from (separator.join(map(str, ids.tolist())).encode() for separator in (",", ", ", " ", "\n"))


def _decodings(run: bytes) -> Iterator[bytes]:
    """As base64, which is how a record or a page embeds bytes, and as hexadecimal."""
    yield binascii.a2b_base64(run[: len(run) // 4 * 4])
    with suppress(binascii.Error):
        yield binascii.a2b_hex(run[: len(run) // 2 * 2])
