"""A candidate of plain integer grids in the `pack-quantized` layout of compressed-tensors."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from eve_plugins import Array, ExportedCandidate, Grid
from eve_runner.engine.projection import Projection
from eve_runner.errors import EveError
from eve_runner.study.export.grids import REMEDY

FORMAT = "pack-quantized"


def save_compressed(candidate: ExportedCandidate, folder: Path) -> None:
    grids = {Projection.parse(name): grid for name, grid in candidate.grids().items()}
    network, architecture = candidate.original_model(), candidate.architecture
    names = {module: name for name, module in network.named_modules()}
    held: dict[nn.Module, list[Projection]] = defaultdict(list)
    for projection in grids:
        path = f"{architecture.blocks}.{projection.block}.{architecture.linear(projection.name).path}"
        held[network.get_submodule(path)].append(projection)
    if not all(isinstance(module, nn.Linear) for module in held):
        raise EveError(f"compressed-tensors loads only Linear modules, and {architecture.name} has none; {REMEDY}")

    tensors, schemes = network.state_dict(), defaultdict(list)
    for module, projections in held.items():
        order = np.concatenate([architecture.rows(it.name, candidate.dimensions) for it in projections]).argsort()
        grid, name = _fuse([grids[it] for it in projections]), names[module]
        codes, zeros, scales = grid.codes[order], grid.zeros[order], grid.scales[order]
        schemes[grid.bits, grid.group_size].append(name)
        parts = {"packed": _pack(codes, grid.bits), "zero_point": _pack(zeros.T, grid.bits).T, "scale": scales}
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.weight_{key}": torch.from_numpy(it.copy()) for key, it in parts.items()}
        tensors[f"{name}.weight_shape"] = torch.tensor(codes.shape)

    grouped = {"type": "int", "symmetric": False, "strategy": "group"}
    network.config.quantization_config = {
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
    network.save_pretrained(folder, state_dict=tensors)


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
    """Pack each row as one run of bits, lowest first, in 32-bit words."""
    run = np.unpackbits(codes.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little").reshape(
        len(codes), -1
    )
    return np.packbits(np.pad(run, ((0, 0), (0, -run.shape[1] % 32))), axis=-1, bitorder="little").copy().view("<i4")
