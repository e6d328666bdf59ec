"""A candidate of plain integer grids in the `pack-quantized` layout of compressed-tensors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from eve_plugins import Array, Grid, Gridded, installed
from eve_plugins.quantizers.groups import MAX_BITS, spread
from eve_runner.eeb1.envelope import FrameHeader, Piece
from eve_runner.engine.loading import quiet_transformers
from eve_runner.engine.model import Model
from eve_runner.engine.projection import Projection
from eve_runner.errors import EveError

FORMAT = "pack-quantized"
REMEDY = "export it as `dense` or `eeb1`"


def read_grids(pieces: Sequence[Piece]) -> dict[Projection, Grid]:
    """Refuses what the format cannot hold exactly."""
    grids: dict[Projection, Grid] = {}
    for header, frame in pieces:
        family = None if header.kind == "repair" else installed().quantizer(header.family, header.wire_version).value
        if not isinstance(family, Gridded) or header.kind != "quantizer":
            raise EveError(
                f"compressed-tensors holds plain integer grids, as of `rtn`, not {header.family!r}; {REMEDY}"
            )
        projection, grid = Projection.parse(header.projection), family.grid(frame)
        if projection.is_table:
            raise EveError(f"quantized embeddings and heads are not written as compressed-tensors; {REMEDY}")
        if grid.group_size < 1 or header.shape[1] % grid.group_size:
            problem = f"the group size {grid.group_size} does not divide the {header.shape[1]} columns of {projection}"
            raise EveError(f"{problem}, which compressed-tensors requires; choose one that does, or {REMEDY}")
        grids[projection] = _as_written(header, grid)
    return grids


def dequantize(grid: Grid) -> Array:
    """The weight that a reader of the format computes."""
    scales, zeros = (spread(it, grid.group_size, grid.codes.shape[1]) for it in (grid.scales, grid.zeros))
    return np.ascontiguousarray(scales * (grid.codes.astype(np.float32) - zeros))


def save_compressed(model: Model, grids: dict[Projection, Grid], folder: Path) -> None:
    names = {module: name for name, module in model.network.named_modules()}
    held: dict[nn.Module, list[Projection]] = defaultdict(list)
    for projection in grids:
        held[model.module(projection)].append(projection)
    if not all(isinstance(module, nn.Linear) for module in held):
        raise EveError(
            f"compressed-tensors loads only Linear modules, and {model.architecture.name} has none; {REMEDY}"
        )

    tensors, schemes = model.network.state_dict(), defaultdict(list)
    for module, projections in held.items():
        order = torch.cat([model.rows(it) for it in projections]).argsort().numpy()
        grid, name = _fuse([grids[it] for it in projections]), names[module]
        codes, zeros, scales = grid.codes[order], grid.zeros[order], grid.scales[order]
        schemes[grid.bits, grid.group_size].append(name)
        parts = {"packed": _pack(codes, grid.bits), "zero_point": _pack(zeros.T, grid.bits).T, "scale": scales}
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.weight_{key}": torch.from_numpy(it.copy()) for key, it in parts.items()}
        tensors[f"{name}.weight_shape"] = torch.tensor(codes.shape)

    grouped = {"type": "int", "symmetric": False, "strategy": "group"}
    model.network.config.quantization_config = {
        "quant_method": "compressed-tensors",
        "format": FORMAT,
        "quantization_status": "compressed",
        "ignore": [name for module, name in names.items() if isinstance(module, nn.Linear) and module not in held],
        "config_groups": {
            f"group_{index}": {
                "targets": targets,
                "format": FORMAT,
                "weights": {"num_bits": bits, "group_size": size, **grouped},
            }
            for index, ((bits, size), targets) in enumerate(schemes.items())
        },
    }
    with quiet_transformers():
        model.network.save_pretrained(folder, state_dict=tensors)


def _as_written(header: FrameHeader, grid: Grid) -> Grid:
    """In the types of the file, so that nothing more is lost when it is packed."""
    who, (rows, columns) = f"the grid that {header.family!r} gives for {header.projection}", header.shape
    if not 1 <= grid.bits <= MAX_BITS:
        raise EveError(f"{who} has {grid.bits} bits, and compressed-tensors packs 1 to {MAX_BITS}; {REMEDY}")
    groups = (rows, columns // grid.group_size)
    if (grid.codes.shape, grid.zeros.shape, grid.scales.shape) != (header.shape, groups, groups):
        raise EveError(f"{who} must have codes of the shape {header.shape}, and zeros and scales of {groups}")
    codes, zeros = (it.astype(np.uint8) & (2**grid.bits - 1) for it in (grid.codes, grid.zeros))
    if not (np.array_equal(codes, grid.codes) and np.array_equal(zeros, grid.zeros)):
        raise EveError(f"{who} holds a code or a zero that is no unsigned integer of {grid.bits} bits; {REMEDY}")
    scales = grid.scales.astype(np.float32)
    return Grid(bits=int(grid.bits), group_size=int(grid.group_size), codes=codes, zeros=zeros, scales=scales)


def _fuse(grids: Sequence[Grid]) -> Grid:
    """A module has one width and one group size. The widest codes and the common divisor hold every part exactly."""
    size = math.gcd(*(it.group_size for it in grids))
    return Grid(
        bits=max(it.bits for it in grids),
        group_size=size,
        codes=np.concatenate([it.codes for it in grids]),
        zeros=np.concatenate([it.zeros.repeat(it.group_size // size, axis=1) for it in grids]),
        scales=np.concatenate([it.scales.repeat(it.group_size // size, axis=1) for it in grids]),
    )


def _pack(codes: Array, bits: int) -> Array:
    """Each row as one run of bits, lowest first, in 32-bit words."""
    run = np.unpackbits(codes.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little").reshape(
        len(codes), -1
    )
    return np.packbits(np.pad(run, ((0, 0), (0, -run.shape[1] % 32))), axis=-1, bitorder="little").copy().view("<i4")
