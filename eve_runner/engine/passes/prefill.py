"""Prefills prompts on the planned route: a whole batch goes through transformers' blocks as one unpadded input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eve_plugins import Array
from eve_runner.engine.kernels.attention import Attend, AttentionLayout, ScoreSettings
from eve_runner.engine.model import BlockCall, Model
from eve_runner.engine.passes.hooks import INPUT, OUTPUT, HookDispatch, HookPoint, Locate, PositionRange, TokenSequence
from eve_runner.engine.passes.rows import BatchRows

MIN_PRUNED_ROWS = 32  # rows; fewer cost less than reading the block's weights a second time


class PrefillPass:
    """Runs a batch of prompts. With `prune`, the last block gives only keys and values for rows that nothing reads."""

    def __init__(self, model: Model, sequences: Sequence[TokenSequence], prune: bool) -> None:
        self._model = model
        self._sequences = sequences
        self._prune = prune
        self._rows = BatchRows(sequences)
        self._generates = any(sequence.new_tokens for sequence in sequences)
        self._keys_and_values: list[Tensor] = []

    def forward(self, _: Sequence[PositionRange], dispatch: HookDispatch, wanted: Sequence[Sequence[int]]) -> Tensor:
        """Return the head's input at the `wanted` positions of each sequence, in order."""
        rows = self._rows
        roots = rows.born_by(0)
        hidden, calls = embed(self._model, rows.token[:roots], rows.position[:roots])
        stream = _ResidualStream(rows, hidden)
        read = np.concatenate([rows.contexts[number, positions] for number, positions in enumerate(wanted)])
        laid_out = 0
        for layer, call in enumerate(calls):
            stream.admit(2 * layer)
            stream.hidden = dispatch.fire(HookPoint(layer, INPUT), stream.hidden, stream.locate)
            if (kept := self._rows_to_finish(layer, stream, dispatch, read)) is not None:
                keys = self._keys_and_values_alone(layer, stream.hidden, stream.narrowed(call))
                stream.keep(kept)
                attend: Attend = partial(_attend_to, stream.layout(), keys)
            else:
                if laid_out != len(stream.live):
                    layout, laid_out = stream.layout(), len(stream.live)
                attend = partial(self._attend, layout)
            stream.hidden = run_block(
                self._model, layer, stream.hidden, stream.narrowed(call), attend, dispatch, stream.locate
            )
            stream.admit(2 * layer + 1)
            stream.hidden = dispatch.fire(HookPoint(layer, OUTPUT), stream.hidden, stream.locate)
        return self._model.finish(stream.hidden[0, torch.from_numpy(stream.place[read])])

    def keys_and_values(self, numbers: Sequence[int]) -> Iterator[Tensor]:
        """Yield each layer's keys and values for these sequences' prompts, as [2, their tokens, heads, head width]."""
        rows = np.concatenate([self._rows.contexts[it, : len(self._sequences[it].tokens)] for it in numbers])
        for born in self._keys_and_values:
            yield born[:, torch.from_numpy(np.where(rows < born.shape[1], rows, self._rows.origin[rows]))]

    def _attend(
        self, layout: AttentionLayout, queries: Tensor, keys: Tensor, values: Tensor, score_settings: ScoreSettings
    ) -> Tensor:
        self._keep_for_cache(keys, values)
        return layout.attend(queries, keys, values, score_settings)

    def _keep_for_cache(self, keys: Tensor, values: Tensor) -> None:
        if self._generates:
            self._keys_and_values.append(torch.stack([keys, values]))

    def _rows_to_finish(self, layer: int, stream: _ResidualStream, dispatch: HookDispatch, read: Array) -> Array | None:
        """Return the places of the rows that the last block must finish, or None to finish them all."""
        if not self._prune or layer < len(self._model.blocks) - 1:
            return None
        architecture = self._model.architecture
        late = {
            "",
            architecture.linear("o").path,
            architecture.after_attention,
            architecture.activated,
            architecture.linear("down").path,
        }
        points = [point for point in dispatch.pending if point.layer == layer and point.location != INPUT]
        if any(point.location.path not in {*late, architecture.after_mlp} for point in points):
            return None
        hooked = [
            stream.locate(pending.number, pending.positions) for point in points for pending in dispatch.pending[point]
        ]
        kept = np.unique(np.concatenate([stream.place[read], *hooked]))
        return kept if len(stream.live) - 2 * len(kept) >= MIN_PRUNED_ROWS else None

    def _keys_and_values_alone(self, layer: int, hidden: Tensor, call: BlockCall) -> tuple[Tensor, Tensor]:
        taken = []

        def take(_: Tensor, keys: Tensor, values: Tensor, __: ScoreSettings) -> Tensor:
            taken.append((keys, values))
            raise _StopBlock

        with suppress(_StopBlock):
            self._model.blocks[layer](hidden, *call.args, **call.kwargs, attend=take)
        self._keep_for_cache(*taken[0])
        return taken[0]


def embed(model: Model, tokens: Array, positions: Array) -> tuple[Tensor, list[BlockCall]]:
    ids, position_ids = (torch.from_numpy(it).to(model.device)[None] for it in (tokens, positions))
    return model.embed(ids, position_ids=position_ids)


def run_block(
    model: Model, layer: int, hidden: Tensor, call: BlockCall, attend: Attend, dispatch: HookDispatch, locate: Locate
) -> Tensor:
    inner = [point for point in dispatch.pending if point.layer == layer and point.location.path]
    with dispatch.registered(model.blocks, inner, locate) if inner else nullcontext():
        output: Tensor = model.blocks[layer](hidden, *call.args, **call.kwargs, attend=attend)
    return output


class _ResidualStream:
    """The residual stream of the rows that are alive, and the place in it that stands for each row of the batch."""

    def __init__(self, rows: BatchRows, hidden: Tensor) -> None:
        self._rows = rows
        self._roots = self._born = hidden.shape[1]
        self.hidden = hidden
        self.live = np.arange(self._roots)
        self.place = rows.origin.copy()

    def admit(self, boundary: int) -> None:
        newborn = np.arange(self._born, self._rows.born_by(boundary))
        self._born += len(newborn)
        if len(newborn := newborn[self.place[newborn] >= 0]):
            self.hidden = torch.cat([self.hidden, self.hidden[:, torch.from_numpy(self.place[newborn])]], 1)
            self.place[newborn] = len(self.live) + np.arange(len(newborn))
            self.live = np.concatenate([self.live, newborn])

    def keep(self, places: Array) -> None:
        moved = np.full(len(self.live), -1)
        moved[places] = np.arange(len(places))
        self.hidden = self.hidden[:, torch.from_numpy(places)]
        self.live, self.place = self.live[places], moved[self.place]

    def locate(self, number: int, positions: Sequence[int]) -> Array:
        places: Array = self.place[self._rows.contexts[number, positions]]
        return places

    def layout(self) -> AttentionLayout:
        rows = self._rows
        return AttentionLayout(rows.contexts, rows.owner[self.live], rows.position[self.live], self.hidden.device)

    def narrowed(self, call: BlockCall) -> BlockCall:
        """Return the block's positions and rotations, which were made for the first rows, for those alive now."""
        if len(self.live) == self._born == self._roots:
            return call
        index = torch.from_numpy(self._rows.origin[self.live])

        def take(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(take, value))
            return value[:, index] if isinstance(value, Tensor) else value

        return BlockCall(take(call.args), {name: take(value) for name, value in call.kwargs.items()})


def _attend_to(
    layout: AttentionLayout,
    taken: tuple[Tensor, Tensor],
    queries: Tensor,
    _: Tensor,
    __: Tensor,
    score_settings: ScoreSettings,
) -> Tensor:
    return layout.attend(queries, *taken, score_settings)


class _StopBlock(Exception):
    """Ends a block's forward pass once its keys and values exist."""
