"""The reference route: transformers' own forward pass and cache, one track at a time, with plain hooks."""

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

    def advance(
        self, windows: Sequence[PositionRange], firing: HookDispatch, wanted: Sequence[Sequence[int]]
    ) -> Tensor:
        """What enters the head at the `wanted` positions."""
        (window,) = windows
        network = self._model.network

        def locate(_: int, positions: Sequence[int]) -> list[int]:
            return [position - window.start for position in positions]

        with firing.hooked(self._model.blocks, [point for point in firing.due if point.layer is not None], locate):
            tokens = torch.tensor([window.tokens], device=self._model.device)
            output = network.base_model(tokens, cache=self._cache, use_cache=window.track.new_tokens > 0)
        self._cache = output.cache
        hidden: Tensor = output.last_hidden_state[0, locate(0, wanted[0])]
        return hidden
