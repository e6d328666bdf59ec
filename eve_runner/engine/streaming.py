"""Runs a model that is larger than memory: each block's weights are brought in only while it runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def stream_blocks(network: nn.Module, blocks: nn.ModuleList, device: torch.device, dtype: torch.dtype) -> None:
    """Move all but the blocks' parameters for good. Those stay as loaded, on pages that the system can drop."""
    streamed = set(blocks.parameters())
    for parameter in network.parameters():
        if parameter not in streamed:
            parameter.data = parameter.data.to(device, dtype)
    for buffer in network.buffers():
        buffer.data = buffer.data.to(device)
    for block in blocks:
        block.forward = partial(_run, block, block.forward, device, dtype)


def _run(
    block: nn.Module,
    forward: Callable[..., Tensor],
    device: torch.device,
    dtype: torch.dtype,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    held = [(module, name, it) for module in block.modules() for name, it in module.named_parameters(recurse=False)]
    origins: dict[int, Tensor] = {}

    # A backward pass would keep every block's copy alive, so it keeps the way to make the copy again.
    def pack(tensor: Tensor) -> Callable[[], Tensor]:
        origin = origins.get(tensor.untyped_storage().data_ptr())
        if origin is None:
            return tensor.detach().detach
        view = (tensor.shape, tensor.stride(), tensor.storage_offset())
        return lambda: origin.to(device, dtype).as_strided(*view)

    try:
        for module, name, parameter in held:
            if (copy := parameter.to(device, dtype)) is not parameter:
                origins[copy.untyped_storage().data_ptr()] = parameter
                setattr(module, name, nn.Parameter(copy, requires_grad=False))
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda fetch: fetch()):
            return forward(*args, **kwargs)
    finally:
        for module, name, parameter in held:
            setattr(module, name, parameter)
