"""The planned route for generated tokens: one token of each track a pass, against the keys and values kept so far."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eve_plugins import Array
from eve_runner.engine.kernels.attention import TILE, ScoreSettings, attend_steps, padded
from eve_runner.engine.model import Model
from eve_runner.engine.passes.hooks import INPUT, OUTPUT, HookDispatch, HookPoint, PositionRange, TokenSequence
from eve_runner.engine.passes.prefill import PrefillPass, embed, run_block

GRAIN = 4 * TILE  # coarse, so that tracks of about one length get equal room and can attend together


class Prompted(NamedTuple):
    """A track that goes on past its prompt, with its number in the pass that holds the prompt's keys and values."""

    track: TokenSequence
    source: PrefillPass
    number: int


class _Run(NamedTuple):
    """Tracks that lie side by side in the cache, with equal room, and whose tokens are in one tile."""

    rows: slice
    slots: slice
    room: int
    tile: int
    places: Tensor


def room_for(track: TokenSequence) -> int:
    return padded(len(track.tokens) + track.new_tokens, GRAIN)


class KVCachePasses:
    """Each track has its keys as [heads, room, head width] in the cache, so attention reads them where they lie."""

    def __init__(self, model: Model, prompted: Sequence[Prompted]) -> None:
        self._model, self._heads = model, model.dimensions.kv_heads
        self.tracks = sorted((it.track for it in prompted), key=lambda track: len(track.tokens))
        self._rooms = np.array([room_for(track) for track in self.tracks])
        self._starts = self._heads * np.concatenate([[0], self._rooms.cumsum()])
        shape = (len(model.blocks), 2, self._starts[-1], model.dimensions.head_width)
        self._cache = torch.zeros(shape, dtype=model.dtype, device=model.device)
        numbers = {track: number for number, track in enumerate(self.tracks)}
        for source, group in groupby(prompted, lambda it: it.source):
            members = list(group)
            slots = torch.cat([self._slots(numbers[it.track], np.arange(len(it.track.tokens))) for it in members])
            for layer, pair in enumerate(source.remembered([it.number for it in members])):
                self._cache[layer][:, slots] = pair

    def advance(
        self, windows: Sequence[PositionRange], firing: HookDispatch, wanted: Sequence[Sequence[int]]
    ) -> Tensor:
        """What enters the head for each window, which has one position."""
        numbers, positions, tokens = np.array([(it.number, it.start, it.tokens[0]) for it in windows]).T.copy()
        slots, runs = self._slots(numbers, positions), self._runs(numbers, positions)
        rows = {window.number: [row] for row, window in enumerate(windows)}

        def locate(number: int, _: Sequence[int]) -> list[int]:
            return rows[number]

        hidden, calls = embed(self._model, tokens, positions)
        for layer, call in enumerate(calls):
            attend = partial(_attend, self._cache[layer], slots, runs)
            hidden = firing.fire(HookPoint(layer, INPUT), hidden, locate)
            hidden = run_block(self._model, layer, hidden, call, attend, firing, locate)
            hidden = firing.fire(HookPoint(layer, OUTPUT), hidden, locate)
        return self._model.finish(hidden[0])

    def _slots(self, numbers: Array | int, positions: Array) -> Tensor:
        """[positions, heads]"""
        heads = np.arange(self._heads)[:, None]
        return torch.from_numpy(self._starts[numbers] + heads * self._rooms[numbers] + positions).T.to(
            self._cache.device
        )

    def _runs(self, numbers: Array, positions: Array) -> list[_Run]:
        # A track that has ended leaves a gap, which shows as a change in a number's distance from its row.
        kinds = np.stack([numbers - np.arange(len(numbers)), self._rooms[numbers], positions // TILE], 1).tolist()
        runs = []
        for (shift, room, tile), group in groupby(range(len(numbers)), kinds.__getitem__):
            members = list(group)
            rows = slice(members[0], members[-1] + 1)
            slots = slice(*self._starts[[rows.start + shift, rows.stop + shift]].tolist())
            places = torch.from_numpy((positions[rows] % TILE).repeat(self._heads)).to(self._cache.device)
            runs.append(_Run(rows, slots, room, tile, places))
        return runs


def _attend(
    cache: Tensor,
    slots: Tensor,
    runs: Sequence[_Run],
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    scoring: ScoreSettings,
) -> Tensor:
    cache[0, slots], cache[1, slots] = keys, values
    outputs = [
        attend_steps(queries[it.rows], cache[:, it.slots].unflatten(1, (-1, it.room)), it.tile, it.places, scoring)
        for it in runs
    ]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
