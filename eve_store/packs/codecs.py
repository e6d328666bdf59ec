"""Compresses the objects of packs that travel: with zstd, over the byte planes of numbers where that helps."""

import threading

import zstandard
from blake3 import blake3

from eve_store.errors import Damage
from eve_store.packs.codec_numbers import RAW, WIDTHS, ZSTD
from eve_store.system import Bytes

_CHECKSUM_BYTES = 16
_SAMPLE_BYTES = 16 << 10
_LENGTH_BYTES = 4


class _Contexts(threading.local):
    """Gives each thread its own zstd contexts, which are costly to make and cannot be shared."""

    def __init__(self) -> None:
        self.general = zstandard.ZstdCompressor(level=3)
        # A plane of exponents has few repeats but a skewed histogram. Searching as little as zstd allows is both
        # faster and smaller, because chance matches cost more than the Huffman codes that they replace.
        sparse = zstandard.ZstdCompressionParameters.from_level(1, hash_log=6, min_match=7, window_log=17)
        self.planes = zstandard.ZstdCompressor(compression_params=sparse)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Contexts()


def compress(data: bytes) -> tuple[int, bytes]:
    """Return the codec that does best on a sample, and the stored form: the bytes themselves if nothing is gained."""
    codec = ZSTD
    if len(data) >= 4 * _SAMPLE_BYTES:
        middle = len(data) // 16 * 8
        sample = data[middle : middle + _SAMPLE_BYTES]
        codecs = [ZSTD, *(width for width in WIDTHS if len(data) % width == 0)]
        codec = min(codecs, key=lambda codec: len(_encode(codec, sample)))
    body = _encode(codec, data)
    if _CHECKSUM_BYTES + len(body) >= len(data):
        return RAW, data
    return codec, blake3(body).digest(_CHECKSUM_BYTES) + body


def decompress(codec: int, stored: Bytes, size: int) -> bytes:
    body = memoryview(stored)[_CHECKSUM_BYTES:]
    if blake3(body).digest(_CHECKSUM_BYTES) != stored[:_CHECKSUM_BYTES]:
        raise Damage("its stored bytes fail their checksum")
    if codec == ZSTD:
        return _inflate(body, size)
    if codec not in WIDTHS or size % codec:
        raise Damage(f"its frame names the unknown codec {codec}")
    from eve_store.packs.planes import join_planes

    planes: list[bytes | memoryview] = []
    for _ in range(codec):
        length = int.from_bytes(body[:_LENGTH_BYTES], "little")
        plane, body = body[_LENGTH_BYTES : _LENGTH_BYTES + length], body[_LENGTH_BYTES + length :]
        if len(plane) != length:
            raise Damage("a byte plane is cut short")
        planes.append(plane if length == size // codec else _inflate(plane, size // codec))
    if len(body):
        raise Damage("bytes follow its last plane")
    return join_planes(planes)


def _encode(codec: int, data: bytes) -> bytes:
    if codec == ZSTD:
        return _zstd.general.compress(data)
    from eve_store.packs.planes import split_planes

    pieces: list[bytes | memoryview] = []
    for plane in split_planes(data, codec):
        packed = _zstd.planes.compress(plane)
        kept = packed if len(packed) < len(plane) else plane
        pieces += [len(kept).to_bytes(_LENGTH_BYTES, "little"), kept]
    return b"".join(pieces)


def _inflate(frame: memoryview, size: int) -> bytes:
    try:
        # The library allocates whatever a frame declares, so the declaration is checked first.
        if zstandard.frame_content_size(frame) != size:
            raise Damage("its zstd frame declares another length than its pack does")
        return _zstd.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise Damage(f"it does not decompress: {error}") from error
