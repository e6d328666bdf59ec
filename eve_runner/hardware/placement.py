"""Where a model's weights live, and in what precision. Decided from the spec and the hardware alone."""

import os
from pathlib import Path
from typing import Literal

import msgspec

from eve_runner.errors import SpecError
from eve_runner.inputs.model import PinnedModel
from eve_runner.spec.tables import Device, Dtype, Hardware

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
USABLE = 0.8  # of the memory; the rest is left for activations


class Placement(msgspec.Struct, frozen=True):
    device: Device = "cpu"
    dtype: Dtype = "float32"
    tf32: bool = False
    blocks: Literal["resident", "streamed"] = "resident"
    """A streamed block stays mapped from its file, and is brought to the device only while it runs."""

    @property
    def is_tunable(self) -> bool:
        """Tells whether the prepacked kernels can serve it.

        Otherwise the blocks are transformers' own in every mode.
        """
        return self == Placement()


def place(table: Hardware, pinned: PinnedModel) -> Placement:
    if table.tf32 and (table.device, table.dtype) != ("cuda", "float32"):
        raise SpecError("execution.tf32", 'goes with device = "cuda" and dtype = "float32"')
    memory = _device_memory(table.device)
    resident = Placement(table.device, table.dtype, table.tf32)
    if table.blocks == "auto":
        sizes = pinned.pin.dimensions
        block = pinned.architecture.block_weights(sizes)
        copies = 3 if resident.is_tunable else 1  # each weight packed, and its transpose too
        needed = sizes.layers * block * copies * (4 if table.dtype == "float32" else 2)
        fits = needed + 16 * sizes.vocabulary * sizes.width <= USABLE * memory
    else:
        fits = table.blocks == "resident"
    return resident if fits else msgspec.structs.replace(resident, blocks="streamed")


def _device_memory(device: Device) -> int:
    """All of it, and not what is free: the route must not depend on what else is running."""
    if device == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise SpecError("execution.device", f"torch {torch.__version__} finds no CUDA device here")
        return int(torch.cuda.get_device_properties().total_memory)
    limits = [
        text for file in map(Path, CGROUP_LIMITS) if file.exists() and (text := file.read_text().strip()).isdigit()
    ]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, limits)])
