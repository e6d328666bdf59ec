"""Routes a model's linear modules and activations through tuned kernels.

Only each module's `forward` is replaced, so its parameters, its name and the hooks on it stay as they were.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from eve_plugins.sites.architecture import Architecture
from eve_runner.engine.kernels.packed_linear import PLAIN, Epilogue, PackedLinear, activate
from eve_runner.hardware.environment import has_onednn

_TANH_GELU = (Epilogue("gelu", "tanh"), partial(functional.gelu, approximate="tanh"))
_SILU = (Epilogue("swish"), functional.silu)

# By the class of transformers' activation module: its epilogue, and the same function as one torch operation.
ACTIVATIONS: dict[str, tuple[Epilogue, Callable[[Tensor], Tensor]]] = {
    "NewGELUActivation": _TANH_GELU,
    "GELUTanh": _TANH_GELU,
    "GELUActivation": (Epilogue("gelu", "none"), functional.gelu),
    "ReLU": (Epilogue("relu"), functional.relu),
    "SiLU": _SILU,
    "SiLUActivation": _SILU,
}


def weight_of(module: nn.Module, architecture: Architecture) -> Tensor:
    """Return a view of a linear module's weight as [out, in]."""
    weight = module.get_parameter("weight").detach()
    return weight.T if architecture.transposed else weight


class Kernels:
    """Runs one model's blocks through packed linears and fused activations."""

    def __init__(self, blocks: nn.ModuleList, architecture: Architecture, fused: bool) -> None:
        self._architecture = architecture
        self._fused = fused and has_onednn() and architecture.activated is not None
        self._gradients: torch.dtype | None = None
        self._packed_linears: dict[nn.Module, PackedLinear] = {}
        self._invariant = False
        self._hooked: Collection[nn.Module] = ()
        for block in blocks:
            activation = block.get_submodule(architecture.activation)
            epilogue, function = ACTIVATIONS.get(type(activation).__name__, (PLAIN, None))
            if function is not None:
                source = block.get_submodule(architecture.activated) if architecture.activated else None
                activation.forward = partial(self._activate, source, epilogue, function)
            for linear in architecture.linears:
                module = block.get_submodule(linear.path)
                own = epilogue if linear.path == architecture.activated else PLAIN
                module.forward = partial(self._multiply, module, own)

    def forget(self, module: nn.Module) -> None:
        """Drop what was derived from a module's parameters, which have changed."""
        self._packed_linears.pop(module, None)

    @contextmanager
    def differentiable(self, dtype: torch.dtype) -> Iterator[None]:
        """Let gradients through, multiplied in `dtype`. Nothing is fused: the backward pass needs both halves."""
        fused, self._fused, self._gradients = self._fused, False, dtype
        try:
            yield
        finally:
            self._fused, self._gradients = fused, None

    @contextmanager
    def invariant(self, network: nn.Module, hooked: Collection[nn.Module]) -> Iterator[None]:
        """Give each row the same bits in any batch, fused or not, and fuse nothing into a `hooked` module's output."""
        outer = self._outer_linears(network)
        self._invariant, self._hooked = has_onednn(), hooked
        try:
            for module in outer:
                module.forward = partial(self._multiply, module, PLAIN)
            yield
        finally:
            self._invariant, self._hooked = False, ()
            for module in outer:
                vars(module).pop("forward", None)

    def _outer_linears(self, network: nn.Module) -> list[nn.Module]:
        """Return the linear modules beside the blocks, as where OPT projects its embeddings."""
        owner = network.get_submodule(self._architecture.blocks.rpartition(".")[0])
        return [module for module in owner.children() if isinstance(module, nn.Linear)]

    def _is_fused(self, module: nn.Module | None) -> bool:
        return self._fused and module not in self._hooked

    def _multiply(self, module: nn.Module, epilogue: Epilogue, inputs: Tensor) -> Tensor:
        if module not in self._packed_linears:
            self._packed_linears[module] = PackedLinear(
                weight_of(module, self._architecture), getattr(module, "bias", None)
            )
        if self._gradients is not None:
            return self._packed_linears[module].differentiable(inputs, self._gradients)
        multiply = self._packed_linears[module].forward if self._invariant else self._packed_linears[module].bulk
        return multiply(inputs, epilogue=epilogue if self._is_fused(module) else PLAIN)

    def _activate(
        self, source: nn.Module | None, epilogue: Epilogue, function: Callable[[Tensor], Tensor], inputs: Tensor
    ) -> Tensor:
        if self._is_fused(source):
            return inputs
        if not self._invariant:
            return function(inputs)
        return activate(inputs, epilogue)
