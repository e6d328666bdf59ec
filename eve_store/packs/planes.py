"""Splits little-endian numbers into byte planes, and joins them again.

Each element is first rotated left by one bit. That moves a float's sign to the bottom, and leaves the eight
exponent bits of FP32 and BF16, which are all that compresses, alone in the top plane.
"""

from collections.abc import Sequence

import numpy as np

_BLOCK_BYTES = 256 << 10  # The temporaries of one block stay in the processor's cache.


def split_planes(data: bytes, width: int) -> list[memoryview]:
    elements = np.frombuffer(data, f"<u{width}")
    planes = np.empty((width, len(elements)), np.uint8)
    step = _BLOCK_BYTES // width
    for at in range(0, len(elements), step):
        block = elements[at : at + step]
        rotated = (block << 1) | (block >> (8 * width - 1))
        for plane in planes:
            np.copyto(plane[at : at + step], rotated, casting="unsafe")
            rotated >>= 8
    return [plane.data for plane in planes]


def join_planes(planes: Sequence[bytes | memoryview]) -> bytes:
    width = len(planes)
    columns = [np.frombuffer(plane, np.uint8) for plane in planes]
    elements = np.empty(len(columns[0]), f"<u{width}")
    step = _BLOCK_BYTES // width
    for at in range(0, len(elements), step):
        rotated = columns[-1][at : at + step].astype(elements.dtype)
        for column in reversed(columns[:-1]):
            rotated <<= 8
            rotated |= column[at : at + step]
        np.bitwise_or(rotated >> 1, rotated << (8 * width - 1), out=elements[at : at + step])
    return elements.tobytes()
