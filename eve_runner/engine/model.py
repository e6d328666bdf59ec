"""A loaded model: transformers' modules, under Eve's own loop over blocks."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from eve_runner.engine.heads import DenseHead, Head, PiecewiseHead
from eve_runner.engine.kernels import Kernels, weight_of
from eve_runner.engine.loading import load_network
from eve_runner.engine.projection import Projection, Replacement
from eve_runner.inputs.model import PinnedModel
from eve_runner.spec.tables import Mode

T = TypeVar("T")


class BlockCall(NamedTuple):
    """What the stock forward pass hands a block besides the residual stream: masks, positions, rotations."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Model:
    def __init__(self, pinned: PinnedModel, mode: Mode) -> None:
        self.mode = mode
        self.architecture = pinned.architecture
        self.dimensions = pinned.pin.dimensions
        self.network = load_network(pinned)
        self.device = self.network.device
        self.blocks: nn.ModuleList = attrgetter(self.architecture.blocks)(self.network)
        self.kernels = None if mode == "reference" else Kernels(self.blocks, self.architecture, mode == "planned-fused")
        self._final = [module for path in self.architecture.final if (module := attrgetter(path)(self.network))]
        self._kept: dict[str, tuple[Hashable, Any]] = {}

    @cached_property
    def head(self) -> Head:
        module = self.network.get_submodule(self.architecture.head)
        cap = getattr(self.network.config, "final_logit_softcapping", None)
        if self.mode == "planned-fused" and cap is None and getattr(module, "bias", None) is None:
            return PiecewiseHead(module.get_parameter("weight"))
        return DenseHead(module, cap, tuned=self.mode != "reference")

    def embed(self, tokens: Tensor, **options: Any) -> tuple[Tensor, list[BlockCall]]:
        """What enters the first block, and each block's other arguments. `options` go to the stock forward pass.

        That pass runs with the blocks stubbed out, so each architecture's embeddings and masks stay transformers' own.
        """
        streams: list[Tensor] = []
        calls: list[BlockCall] = []

        def record(hidden: Tensor, *args: Any, **kwargs: Any) -> Tensor:
            streams.append(hidden)
            calls.append(BlockCall(args, kwargs))
            if len(calls) == len(self.blocks):
                raise _Recorded
            return hidden

        for block in self.blocks:
            block._call_impl = record  # type: ignore[method-assign]  # in front of the block's hooks, which must not fire
        try:
            with suppress(_Recorded):
                self.network.base_model(tokens, **{"use_cache": False, **options})
        finally:
            for block in self.blocks:
                del block._call_impl
        return streams[0], calls

    def run_blocks(self, hidden: Tensor, calls: list[BlockCall], start: int = 0, stop: int | None = None) -> Tensor:
        for index in range(len(self.blocks))[start:stop]:
            hidden = self.blocks[index](hidden, *calls[index].args, **calls[index].kwargs)
        return hidden

    def finish(self, hidden: Tensor) -> Tensor:
        """From the last block's output to the head's input."""
        for module in self._final:
            hidden = module(hidden)
        return hidden

    def module(self, projection: Projection) -> nn.Module:
        return self.blocks[projection.block].get_submodule(self.architecture.linear(projection.name).path)

    def rows(self, projection: Projection) -> Tensor:
        """Where a projection's outputs are among its module's."""
        return torch.tensor(self.architecture.rows(projection.name, self.dimensions))

    def weight(self, projection: Projection) -> Tensor:
        """A copy, [out, in]."""
        return weight_of(self.module(projection), self.architecture)[self.rows(projection)].contiguous()

    @contextmanager
    def installed(self, replacements: Iterable[Replacement]) -> Iterator[None]:
        """Run with these weights in place. The originals are never written to, and come back whatever happens."""
        originals: dict[nn.Module, dict[str, nn.Parameter | None]] = {}
        try:
            for projection, weight, bias in replacements:
                module, rows = self.module(projection), self.rows(projection)
                if module not in originals:
                    originals[module] = {name: getattr(module, name) for name in ("weight", "bias")}
                    self._assign(module, {name: _copy(value) for name, value in originals[module].items()})
                whole = weight_of(module, self.architecture)
                whole[rows] = torch.from_numpy(weight)
                if bias is not None:
                    if module.bias is None:
                        self._assign(module, {"bias": _copy(whole.new_zeros(len(whole)))})
                    module.get_parameter("bias").detach()[rows] += torch.from_numpy(bias)
            yield
        finally:
            for module, parameters in originals.items():
                self._assign(module, parameters)

    def keep(self, slot: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Share a pure, costly value among steps. A slot holds one value, so memory stays bounded."""
        key = (key, torch.get_num_threads())
        if slot not in self._kept or self._kept[slot][0] != key:
            self._kept.pop(slot, None)
            self._kept[slot] = (key, compute())
        value: T = self._kept[slot][1]
        return value

    def _assign(self, module: nn.Module, parameters: dict[str, nn.Parameter | None]) -> None:
        for name, value in parameters.items():
            setattr(module, name, value)
        if self.kernels is not None:
            self.kernels.forget(module)


class _Recorded(Exception):
    """Ends the stock forward pass at the last block."""


def _copy(value: Tensor | None) -> nn.Parameter | None:
    return None if value is None else nn.Parameter(value.detach().clone(), requires_grad=False)
