"""Runs the reference route: transformers' own forward pass and KV cache, one sequence at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eve_runner.engine.model import Model
from eve_runner.engine.passes.hooks import HookDispatch, PositionRange


class ReferencePasses:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._cache: Any = None

    def forward(
        self, ranges: Sequence[PositionRange], dispatch: HookDispatch, wanted: Sequence[Sequence[int]]
    ) -> Tensor:
        """Return the head's input at the `wanted` positions."""
        (position_range,) = ranges
        network = self._model.network

        def locate(_: int, positions: Sequence[int]) -> list[int]:
            return [position - position_range.start for position in positions]

        with dispatch.registered(
            self._model.blocks, [point for point in dispatch.pending if point.layer is not None], locate
        ):
            tokens = torch.tensor([position_range.tokens], device=self._model.device)
            output = network.base_model(tokens, cache=self._cache, use_cache=position_range.sequence.new_tokens > 0)
        self._cache = output.cache
        hidden: Tensor = output.last_hidden_state[0, locate(0, wanted[0])]
        return hidden
