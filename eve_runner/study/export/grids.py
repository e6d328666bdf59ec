"""Reading a candidate's frames as plain integer grids, which other runtimes can load."""

from collections.abc import Sequence

import numpy as np

from eve_plugins import Array, Grid, Gridded, installed
from eve_plugins.quantizers.groups import MAX_BITS, spread
from eve_runner.eeb1.envelope import FrameHeader, Piece
from eve_runner.engine.projection import Projection
from eve_runner.errors import EveError

REMEDY = "export it as `dense` or `eeb1`"


def read_grids(pieces: Sequence[Piece], format: str) -> dict[Projection, Grid]:
    """Refuse whatever such grids cannot hold exactly. Messages name the `format` that asked."""
    grids: dict[Projection, Grid] = {}
    for header, frame in pieces:
        family = None if header.kind == "repair" else installed().quantizer(header.family, header.wire_version).value
        if not isinstance(family, Gridded) or header.kind != "quantizer":
            raise EveError(f"{format} holds plain integer grids, as of `rtn`, not {header.family!r}; {REMEDY}")
        projection, grid = Projection.parse(header.projection), family.grid(frame)
        if projection.is_table:
            raise EveError(f"quantized embeddings and heads are not written as {format}; {REMEDY}")
        if grid.group_size < 1 or header.shape[1] % grid.group_size:
            problem = f"the group size {grid.group_size} does not divide the {header.shape[1]} columns of {projection}"
            raise EveError(f"{problem}, which {format} requires; choose one that does, or {REMEDY}")
        grids[projection] = _as_written(header, grid, format)
    return grids


def dequantize(grid: Grid) -> Array:
    """Compute the weight as a reader of the grid would."""
    scales, zeros = (spread(it, grid.group_size, grid.codes.shape[1]) for it in (grid.scales, grid.zeros))
    return np.ascontiguousarray(scales * (grid.codes.astype(np.float32) - zeros))


def _as_written(header: FrameHeader, grid: Grid, format: str) -> Grid:
    """Convert the grid to the types of a file, so that nothing more is lost when it is packed."""
    who, (rows, columns) = f"the grid that {header.family!r} gives for {header.projection}", header.shape
    if not 1 <= grid.bits <= MAX_BITS:
        raise EveError(f"{who} has {grid.bits} bits, and {format} packs 1 to {MAX_BITS}; {REMEDY}")
    groups = (rows, columns // grid.group_size)
    if (grid.codes.shape, grid.zeros.shape, grid.scales.shape) != (header.shape, groups, groups):
        raise EveError(f"{who} must have codes of the shape {header.shape}, and zeros and scales of {groups}")
    codes, zeros = (it.astype(np.uint8) & (2**grid.bits - 1) for it in (grid.codes, grid.zeros))
    if not (np.array_equal(codes, grid.codes) and np.array_equal(zeros, grid.zeros)):
        raise EveError(f"{who} holds a code or a zero that is no unsigned integer of {grid.bits} bits; {REMEDY}")
    scales = grid.scales.astype(np.float32)
    return Grid(bits=int(grid.bits), group_size=int(grid.group_size), codes=codes, zeros=zeros, scales=scales)
