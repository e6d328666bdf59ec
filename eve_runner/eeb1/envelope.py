"""EEB1: all that a candidate needs, in one file whose length is its cost. Loads no torch.

"EEB1" | header length, u32 | header, canonical JSON | frames | BLAKE3 of everything before
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby
from typing import Annotated, Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np
from blake3 import blake3

from eve_plugins import Array, Correction, FrameError, Repair, installed
from eve_plugins.contracts import decode_frame
from eve_runner.engine.projection import Projection, Replacement
from eve_runner.errors import EveError
from eve_store import VerificationFailed, canonical

MAGIC = b"EEB1"
PREAMBLE = len(MAGIC) + 4
CHECKSUM = 32

FrameKind: TypeAlias = Literal["tables", "quantizer", "repair"]


class NotAsScored(EveError, VerificationFailed):
    """An envelope's frames give other weights here than the ones that were scored."""


class FrameHeader(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    projection: Annotated[str, msgspec.Meta(pattern=r"^(0|[1-9][0-9]{0,5})\.[a-z]+$|^embeddings$|^head$")]
    kind: FrameKind
    family: str
    wire_version: int
    shape: tuple[int, int]
    length: Annotated[int, msgspec.Meta(ge=0)]
    blake3: str


class EnvelopeHeader(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    model: str
    """The id of the pin of the model that it was fitted to."""
    frames: list[FrameHeader]
    """The quantizer's tables, if any; then projection by projection, its quantizer's frame, then its repair's."""

    @property
    def offsets(self) -> list[int]:
        """Lists where each frame starts, then where the checksum does."""
        return list(accumulate((frame.length for frame in self.frames), initial=PREAMBLE + len(canonical(self))))

    @property
    def size(self) -> int:
        return self.offsets[-1] + CHECKSUM


class Piece(NamedTuple):
    header: FrameHeader
    data: bytes


def overhead(frames: list[FrameHeader]) -> int:
    """Counts what an envelope of these frames takes besides their bytes."""
    return PREAMBLE + len(canonical(EnvelopeHeader("0" * 64, frames))) + CHECKSUM


def write_envelope(header: EnvelopeHeader, frames: Sequence[bytes]) -> bytes:
    text = canonical(header)
    body = b"".join([MAGIC, len(text).to_bytes(4, "little"), text, *frames])
    return body + blake3(body).digest()


def read_envelope(data: bytes) -> tuple[EnvelopeHeader, list[Piece]]:
    if data[: len(MAGIC)] != MAGIC:
        raise FrameError("this is not an EEB1 envelope")
    text = data[PREAMBLE : PREAMBLE + int.from_bytes(data[len(MAGIC) : PREAMBLE], "little")]
    if blake3(memoryview(data)[:-CHECKSUM]).digest() != data[-CHECKSUM:]:
        raise FrameError("the envelope's checksum does not match: it is truncated, extended or altered")
    try:
        header = msgspec.json.decode(text, type=EnvelopeHeader)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise FrameError(f"the envelope's header is malformed: {error}") from None
    if msgspec.json.encode(header, order="sorted") != text:
        raise FrameError("the envelope's header is not canonical")
    if header.size != len(data):
        raise FrameError(f"the envelope has {len(data)} bytes, but its header accounts for {header.size}")
    pieces = [Piece(it, data[at : at + it.length]) for it, at in zip(header.frames, header.offsets, strict=False)]
    for frame, payload in pieces:
        if blake3(payload).hexdigest() != frame.blake3:
            raise FrameError(f"the checksum of the {frame.kind} frame of {frame.projection} does not match")
    return header, pieces


def decode(pieces: Sequence[Piece]) -> Iterator[Replacement]:
    tables, groups = _by_projection(pieces)
    return (_decode_projection(tables, group) for group in groups)


def decode_repair(piece: Piece) -> Correction:
    header, frame = piece
    repair = installed().repair(header.family, header.wire_version).value
    if not isinstance(repair, Repair):
        raise FrameError(f"the repair {header.family!r} has no frames of its own")
    correction = repair.decode(frame)
    bias = None if correction.bias is None else _checked(header, correction.bias, header.shape[:1])
    return Correction(_checked(header, correction.weight, header.shape), bias)


def state_of(replacements: Iterable[Replacement]) -> str:
    """Gives the id that `States` would, from weights that are already decoded."""
    return hashlib.sha256(b"".join(map(_digest, replacements))).hexdigest()


def require_scored(header: EnvelopeHeader, found: str, scored: str, reading: str = "decodes to") -> None:
    """`found` is the state of the weights at hand, and `scored` the one that the study recorded."""
    if found != scored:
        families = " or ".join(sorted({repr(frame.family) for frame in header.frames}))
        raise NotAsScored(
            f"the envelope {reading} other weights than were scored, so the code of {families} has changed or is at "
            "fault; restore the code that ran, or correct it and run the study again"
        )


class States:
    """Gives the id of what an envelope installs. Frames that envelopes have in common are decoded once."""

    def __init__(self) -> None:
        self._digests: dict[tuple[FrameHeader, ...], bytes] = {}

    def of(self, pieces: Sequence[Piece]) -> str:
        state = hashlib.sha256()
        tables, groups = _by_projection(pieces)
        for group in groups:
            key = tuple(piece.header for piece in (*tables, *group))
            if key not in self._digests:
                self._digests[key] = _digest(_decode_projection(tables, group))
            state.update(self._digests[key])
        return state.hexdigest()


def _by_projection(pieces: Sequence[Piece]) -> tuple[list[Piece], list[list[Piece]]]:
    """Gives the frame of tables, if there is one, and each projection's frames."""
    tables = [piece for piece in pieces[:1] if piece.header.kind == "tables"]
    groups = [list(group) for _, group in groupby(pieces[len(tables) :], lambda piece: piece.header.projection)]
    kinds = {tuple(piece.header.kind for piece in group) for group in groups}
    named = {group[0].header.projection for group in groups}
    if kinds - {("quantizer",), ("quantizer", "repair")} or len(named) < len(groups):
        raise FrameError("each projection needs one quantizer frame, followed by one repair frame at most")
    return tables, groups


def _decode_projection(tables: Sequence[Piece], group: Sequence[Piece]) -> Replacement:
    (base, frame), *repairs = group
    family = installed().quantizer(base.family, base.wire_version).value
    if any((it.family, it.wire_version) != (base.family, base.wire_version) for it, _ in tables):
        raise FrameError(f"the envelope's tables are not those of the quantizer {base.family!r}")
    weight = _checked(base, decode_frame(family, frame, b"".join(piece.data for piece in tables)), base.shape)
    bias = None
    for piece in repairs:
        correction = decode_repair(piece)
        added = _checked(piece.header, correction.weight, base.shape)
        weight, bias = _checked(piece.header, weight + added, base.shape), correction.bias
    return Replacement(Projection.parse(base.projection), weight, bias)


def _checked(header: FrameHeader, values: Array, shape: tuple[int, ...]) -> Array:
    who = f"the {header.kind} {header.family!r} decoded {header.projection}"
    if not isinstance(values, np.ndarray) or values.dtype != np.float32 or values.shape != shape:
        found = f"{values.dtype} {values.shape}" if isinstance(values, np.ndarray) else type(values).__name__
        raise FrameError(f"{who} to {found}, not to a numpy array of float32 {shape}")
    if not np.isfinite(values).all():
        raise FrameError(f"{who} to a non-finite value")
    return np.require(values, requirements=["C", "W"])


def _digest(replacement: Replacement) -> bytes:
    projection, weight, bias = replacement
    digest = hashlib.sha256(f"{projection}\n".encode())
    digest.update((weight + np.float32(0)).data)  # adding zero turns -0.0, which computes the same, into 0.0
    if bias is not None and bias.any():
        digest.update((bias + np.float32(0)).data)
    return digest.digest()
