"""Defines the kinds of record that the store itself writes and understands."""

import math
from typing import Literal

from eve_store import limits
from eve_store.errors import InvalidRecord, LimitExceeded
from eve_store.objects.records import Digest, Link, Natural, Record

DTYPE_BYTES = {
    **dict.fromkeys(["bool", "int8", "uint8", "float8_e4m3fn", "float8_e5m2"], 1),
    **dict.fromkeys(["int16", "uint16", "float16", "bfloat16"], 2),
    **dict.fromkeys(["int32", "uint32", "float32"], 4),
    **dict.fromkeys(["int64", "uint64", "float64", "complex64"], 8),
    "complex128": 16,
}


class File(Record, tag="eve.file.v1", frozen=True):
    """A file is a byte string of any length: its parts, joined.

    Without an overall hash, all of it can be checked in parallel.
    """

    size: Natural
    parts: tuple[Link, ...]

    def __post_init__(self) -> None:
        _check_parts(self.parts, self.size)


class Content(Record, tag="eve.content.v1", frozen=True):
    """Content is a `File` that also states the SHA-256 of the whole, to compare with a published pin."""

    size: Natural
    sha256: Digest
    parts: tuple[Link, ...]

    def __post_init__(self) -> None:
        _check_parts(self.parts, self.size)


class Tensor(Record, tag="eve.tensor.v1", frozen=True):
    """A tensor is an array's little-endian bytes in row-major order, cut every 4 MiB."""

    dtype: str
    shape: tuple[Natural, ...]
    parts: tuple[Link, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * DTYPE_BYTES[self.dtype]

    def __post_init__(self) -> None:
        if self.dtype not in DTYPE_BYTES:
            raise InvalidRecord(f"a tensor's dtype must be one of {', '.join(DTYPE_BYTES)}, not {self.dtype[:40]!r}")
        if len(self.shape) > limits.TENSOR_AXES or math.prod(filter(None, self.shape)) > limits.CONTENT_BYTES:
            raise LimitExceeded(
                f"a tensor may have {limits.TENSOR_AXES} axes and {limits.CONTENT_BYTES:,} bytes at most"
            )
        _check_parts(self.parts, self.size)
        if any(part.size != limits.BLOB_BYTES for part in self.parts[:-1]):
            raise InvalidRecord("a tensor is not cut every 4 MiB")


class Directory(Record, tag="eve.directory.v1", frozen=True):
    """A directory is a folder, or one shard of a large one.

    `count` and `size` total the entries and bytes at every depth.
    """

    count: Natural
    size: Natural
    files: dict[str, Link]
    folders: dict[str, Link]
    executable: tuple[str, ...]
    shards: dict[str, Link]


class JournalEntry(Record, tag="eve.journal-entry.v1", frozen=True):
    """A journal entry records one event of a stage. `number` counts resumptions, and is 0 for a start or a result."""

    name: str
    replication: str
    stage: str
    event: Literal["start", "resume", "result"]
    number: Natural
    evidence: Link
    after: tuple[Link, ...]
    time: str
    nonce: str


class Signature(Record, tag="eve.signature.v1", frozen=True):
    """A signature vouches for an object with an Ed25519 key.

    The subject is an id and not a link, so a signature keeps nothing alive.
    """

    subject: Digest
    subject_type: Literal["blob", "record"]
    key: Digest
    signature: str


def kind_of(record_type: type[Record]) -> str:
    return str(record_type.__struct_config__.tag)


OWN_KINDS: dict[str, type[Record]] = {
    kind_of(kind): kind for kind in (File, Content, Tensor, Directory, JournalEntry, Signature)
}
BYTE_KINDS = {kind_of(File), kind_of(Content), kind_of(Tensor)}


def check_size(size: int) -> None:
    if size > limits.CONTENT_BYTES:
        raise LimitExceeded(f"{size:,} bytes is past the limit of {limits.CONTENT_BYTES:,} for one file or tensor")


def _check_parts(parts: tuple[Link, ...], size: int) -> None:
    check_size(size)
    if any(part.type != "blob" or not 0 < part.size <= limits.BLOB_BYTES for part in parts):
        raise InvalidRecord("parts must be blobs of 1 byte to 4 MiB")
    if sum(part.size for part in parts) != size:
        raise InvalidRecord(f"parts do not add up to the declared {size:,} bytes")
