"""Holds a loaded model: transformers' modules, under Eve's own loop over blocks."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from eve_runner.engine.kernels.heads import DenseHead, Head, PiecewiseHead
from eve_runner.engine.kernels.routing import Kernels, weight_of
from eve_runner.engine.loading import load_network
from eve_runner.engine.projection import EMBEDDINGS, HEAD, Projection, Replacement
from eve_runner.engine.streaming import stream_blocks
from eve_runner.hardware.environment import has_onednn
from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import PinnedModel
from eve_runner.spec.tables import Mode

T = TypeVar("T")
Originals = dict[nn.Module, dict[str, nn.Parameter | None]]


class BlockCall(NamedTuple):
    """What transformers' forward pass hands a block besides the residual stream: masks, positions, rotations."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Model:
    def __init__(self, pinned: PinnedModel, mode: Mode, placement: Placement) -> None:
        self.mode, self.placement = mode, placement
        self.device, self.dtype = torch.device(placement.device), getattr(torch, placement.dtype)
        self.tuned = mode != "reference" and placement.is_tunable
        self.architecture = pinned.architecture
        self.dimensions = pinned.pin.dimensions
        self.network = load_network(pinned, None if placement.blocks == "streamed" else self.dtype)
        self.logit_cap: float | None = getattr(self.network.config, "final_logit_softcapping", None)
        self.blocks: nn.ModuleList = attrgetter(self.architecture.blocks)(self.network)
        if placement.blocks == "streamed":
            stream_blocks(self.network, self.blocks, self.device, self.dtype)
        else:
            self.network.to(self.device)
        if self.dtype != torch.float32:
            _widen(self.network.get_submodule(self.architecture.head))
        routed = self.blocks if self.tuned else nn.ModuleList()
        self.kernels = None if mode == "reference" else Kernels(routed, self.architecture, mode == "planned-fused")
        self._final = [module for path in self.architecture.final if (module := attrgetter(path)(self.network))]
        self._kept: dict[str, tuple[Hashable, Any]] = {}

    @cached_property
    def head(self) -> Head:
        return self.head_over(self.module(HEAD))

    @property
    def is_tied(self) -> bool:
        return self.module(HEAD).weight is self.module(EMBEDDINGS).weight

    @property
    def is_invariant(self) -> bool:
        """Whether the route gives a row the same bits in any batch."""
        return self.tuned and has_onednn()

    def head_over(self, module: nn.Module) -> Head:
        if self.mode == "planned-fused" and self.logit_cap is None and getattr(module, "bias", None) is None:
            return PiecewiseHead(module.get_parameter("weight").float())
        return DenseHead(module, self.logit_cap, tuned=self.tuned)

    def embed(self, tokens: Tensor, **options: Any) -> tuple[Tensor, list[BlockCall]]:
        """Return the first block's input, and each block's other arguments. `options` go to transformers' forward.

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
        """Turn the last block's output into the head's input."""
        for module in self._final:
            hidden = module(hidden)
        return hidden.float()

    def module(self, projection: Projection) -> nn.Module:
        if projection.is_table:
            head = self.network.get_submodule(self.architecture.head)
            return head if projection == HEAD else self.network.get_input_embeddings()
        return self.blocks[projection.block].get_submodule(self.architecture.linear(projection.name).path)

    def rows(self, projection: Projection) -> Tensor:
        """Return the indexes of a projection's outputs among its module's."""
        return torch.tensor(self.architecture.rows(projection.name, self.dimensions))

    def weight(self, projection: Projection) -> Tensor:
        """Return a copy of a projection's weight in FP32, [out, in]."""
        if projection.is_table:
            return self.module(projection).get_parameter("weight").detach().to(torch.float32, copy=True)
        return (
            weight_of(self.module(projection), self.architecture)[self.rows(projection)]
            .to(self.dtype)
            .float()
            .contiguous()
        )

    @contextmanager
    def installed(self, replacements: Iterable[Replacement]) -> Iterator[None]:
        """Run with these weights in place. The originals are never written to, and come back whatever happens."""
        originals: Originals = {}
        try:
            self.install(replacements, originals)
            yield
        finally:
            for module, parameters in originals.items():
                self._assign(module, parameters)

    def install(self, replacements: Iterable[Replacement], originals: Originals) -> None:
        """Put these weights in place for good, and what they displace in `originals`."""
        for projection, weight, bias in replacements:
            if projection.is_table:
                old = self.module(projection).get_parameter("weight")
                new = nn.Parameter(torch.from_numpy(weight).to(old), requires_grad=False)
                for module in [it for it in map(self.module, (EMBEDDINGS, HEAD)) if it.weight is old]:
                    originals.setdefault(module, {"weight": old})
                    self._assign(module, {"weight": new})
                continue
            module, rows = self.module(projection), self.rows(projection)
            if module not in originals:
                originals[module] = {name: getattr(module, name) for name in ("weight", "bias")}
                self._assign(module, {name: _copy(value, self.dtype) for name, value in originals[module].items()})
            whole = weight_of(module, self.architecture)
            whole[rows] = torch.from_numpy(weight).to(whole)
            if bias is not None:
                if module.bias is None:
                    self._assign(module, {"bias": _copy(whole.new_zeros(len(whole)), self.dtype)})
                module.get_parameter("bias").detach()[rows] += torch.from_numpy(bias).to(whole)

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
        if module is self.module(HEAD):
            vars(self).pop("head", None)
            if self.dtype != torch.float32:
                _widen(module)


class _Recorded(Exception):
    """Ends transformers' forward pass at the last block."""


def _widen(head: nn.Module) -> None:
    """Take the logits in FP32 whatever the blocks use: at a hundred, BF16 has a step of a half."""
    weight = head.get_parameter("weight").float()
    bias = None if head.bias is None else head.get_parameter("bias").float()
    head.forward = lambda hidden: nn.functional.linear(hidden.float(), weight, bias)


def _copy(value: Tensor | None, dtype: torch.dtype) -> nn.Parameter | None:
    return None if value is None else nn.Parameter(value.detach().to(dtype, copy=True), requires_grad=False)
