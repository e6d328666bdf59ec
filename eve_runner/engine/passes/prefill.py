"""The planned route for prompts: the rows of a whole batch go through transformers' blocks as one unpadded sequence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eve_plugins import Array
from eve_runner.engine.kernels.attention import Attend, Layout, ScoreSettings
from eve_runner.engine.model import BlockCall, Model
from eve_runner.engine.passes.hooks import INPUT, OUTPUT, HookDispatch, HookPoint, Locate, PositionRange, TokenSequence
from eve_runner.engine.passes.rows import Rows

WORTH_PRUNING = 32  # rows; fewer cost less than reading the block's weights a second time


class PrefillPass:
    """With `prune`, the last block gives only keys and values for the rows that nothing reads."""

    def __init__(self, model: Model, tracks: Sequence[TokenSequence], prune: bool) -> None:
        self._model = model
        self._tracks = tracks
        self._prune = prune
        self._rows = Rows(tracks)
        self._generates = any(track.new_tokens for track in tracks)
        self._remembered: list[Tensor] = []

    def advance(self, _: Sequence[PositionRange], firing: HookDispatch, wanted: Sequence[Sequence[int]]) -> Tensor:
        """What enters the head at the `wanted` positions of each track, in order."""
        rows = self._rows
        roots = rows.born_by(0)
        hidden, calls = embed(self._model, rows.token[:roots], rows.position[:roots])
        stream = _Stream(rows, hidden)
        read = np.concatenate([rows.contexts[number, positions] for number, positions in enumerate(wanted)])
        laid_out = 0
        for layer, call in enumerate(calls):
            stream.admit(2 * layer)
            stream.hidden = firing.fire(HookPoint(layer, INPUT), stream.hidden, stream.locate)
            if (kept := self._survivors(layer, stream, firing, read)) is not None:
                keys = self._keys_alone(layer, stream.hidden, stream.narrowed(call))
                stream.keep(kept)
                attend: Attend = partial(_attend_to, stream.layout(), keys)
            else:
                if laid_out != len(stream.live):
                    layout, laid_out = stream.layout(), len(stream.live)
                attend = partial(self._attend, layout)
            stream.hidden = run_block(
                self._model, layer, stream.hidden, stream.narrowed(call), attend, firing, stream.locate
            )
            stream.admit(2 * layer + 1)
            stream.hidden = firing.fire(HookPoint(layer, OUTPUT), stream.hidden, stream.locate)
        return self._model.finish(stream.hidden[0, torch.from_numpy(stream.place[read])])

    def remembered(self, numbers: Sequence[int]) -> Iterator[Tensor]:
        """For each layer, the keys and the values of these tracks' prompts: [2, their tokens, heads, head width]."""
        rows = np.concatenate([self._rows.contexts[it, : len(self._tracks[it].tokens)] for it in numbers])
        for born in self._remembered:
            yield born[:, torch.from_numpy(np.where(rows < born.shape[1], rows, self._rows.origin[rows]))]

    def _attend(self, layout: Layout, queries: Tensor, keys: Tensor, values: Tensor, scoring: ScoreSettings) -> Tensor:
        self._remember(keys, values)
        return layout.attend(queries, keys, values, scoring)

    def _remember(self, keys: Tensor, values: Tensor) -> None:
        if self._generates:
            self._remembered.append(torch.stack([keys, values]))

    def _survivors(self, layer: int, stream: _Stream, firing: HookDispatch, read: Array) -> Array | None:
        """The places of the rows that the last block must finish, if leaving out the rest is possible and pays."""
        if not self._prune or layer < len(self._model.blocks) - 1:
            return None
        table = self._model.architecture
        late = {"", table.linear("o").path, table.after_attention, table.activated, table.linear("down").path}
        points = [point for point in firing.due if point.layer == layer and point.location != INPUT]
        if any(point.location.path not in {*late, table.after_mlp} for point in points):
            return None
        tapped = [stream.locate(due.number, due.positions) for point in points for due in firing.due[point]]
        kept = np.unique(np.concatenate([stream.place[read], *tapped]))
        return kept if len(stream.live) - 2 * len(kept) >= WORTH_PRUNING else None

    def _keys_alone(self, layer: int, hidden: Tensor, call: BlockCall) -> tuple[Tensor, Tensor]:
        taken = []

        def take(_: Tensor, keys: Tensor, values: Tensor, __: ScoreSettings) -> Tensor:
            taken.append((keys, values))
            raise _Taken

        with suppress(_Taken):
            self._model.blocks[layer](hidden, *call.args, **call.kwargs, attend=take)
        self._remember(*taken[0])
        return taken[0]


def embed(model: Model, tokens: Array, positions: Array) -> tuple[Tensor, list[BlockCall]]:
    ids, position_ids = (torch.from_numpy(it).to(model.device)[None] for it in (tokens, positions))
    return model.embed(ids, position_ids=position_ids)


def run_block(
    model: Model, layer: int, hidden: Tensor, call: BlockCall, attend: Attend, firing: HookDispatch, locate: Locate
) -> Tensor:
    inner = [point for point in firing.due if point.layer == layer and point.location.path]
    with firing.hooked(model.blocks, inner, locate) if inner else nullcontext():
        output: Tensor = model.blocks[layer](hidden, *call.args, **call.kwargs, attend=attend)
    return output


class _Stream:
    """The residual stream of the rows that are alive, and the place in it that stands for each row of the batch."""

    def __init__(self, rows: Rows, hidden: Tensor) -> None:
        self._rows = rows
        self._roots = self._born = hidden.shape[1]
        self.hidden = hidden
        self.live = np.arange(self._roots)
        self.place = rows.origin.copy()

    def admit(self, gate: int) -> None:
        newborn = np.arange(self._born, self._rows.born_by(gate))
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

    def layout(self) -> Layout:
        rows = self._rows
        return Layout(rows.contexts, rows.owner[self.live], rows.position[self.live], self.hidden.device)

    def narrowed(self, call: BlockCall) -> BlockCall:
        """The block's positions and rotations, which were made for the first rows, for those alive now."""
        if len(self.live) == self._born == self._roots:
            return call
        index = torch.from_numpy(self._rows.origin[self.live])

        def take(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(take, value))
            return value[:, index] if isinstance(value, Tensor) else value

        return BlockCall(take(call.args), {name: take(value) for name, value in call.kwargs.items()})


def _attend_to(
    layout: Layout, taken: tuple[Tensor, Tensor], queries: Tensor, _: Tensor, __: Tensor, scoring: ScoreSettings
) -> Tensor:
    return layout.attend(queries, *taken, scoring)


class _Taken(Exception):
    """Ends a block's forward pass once its keys and values exist."""
