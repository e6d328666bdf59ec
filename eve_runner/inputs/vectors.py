"""Reads the file of an intervention's vector."""

from pathlib import Path

import numpy as np

from eve_plugins import Array
from eve_plugins.errors import suggest
from eve_runner.errors import SpecError


def read_vector(field: str, path: Path, name: str | None) -> Array:
    if path.suffix == ".npy":
        if name is not None:
            raise SpecError(field, "goes with a .safetensors file")
        mapped: Array = np.load(path, mmap_mode="r", allow_pickle=False)
        return mapped
    from safetensors import safe_open

    with safe_open(path, "pt") as file:  # by way of torch, since numpy has no BF16
        names = list(file.keys())
        if name not in names and (name is not None or len(names) != 1):
            raise SpecError(field, f"must name one tensor of the file; {suggest(name or '', names)}")
        tensor = file.get_tensor(name or names[0])
    rows: Array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    return rows
