"""Decodes with a KV cache on the planned route: each pass computes one new token of each sequence."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eve_plugins import Array
from eve_runner.engine.kernels.attention import TILE, ScoreSettings, attend_decoding, padded
from eve_runner.engine.model import Model
from eve_runner.engine.passes.hooks import INPUT, OUTPUT, HookDispatch, HookPoint, PositionRange, TokenSequence
from eve_runner.engine.passes.prefill import PrefillPass, embed, run_block

CAPACITY_STEP = 4 * TILE  # coarse, so that sequences of about one length get equal capacity and can attend together


class PrefilledSequence(NamedTuple):
    """A sequence that goes on past its prompt, with its number in the prefill that holds its keys and values."""

    sequence: TokenSequence
    prefill: PrefillPass
    number: int


class _CacheSlice(NamedTuple):
    """Sequences that lie side by side in the cache, with equal capacity, and whose tokens are in one tile."""

    rows: slice
    slots: slice
    capacity: int
    tile: int
    places: Tensor


def capacity_for(sequence: TokenSequence) -> int:
    return padded(len(sequence.tokens) + sequence.new_tokens, CAPACITY_STEP)


class KVCachePasses:
    """Holds each sequence's keys and values as [heads, capacity, head width], so attention reads them in place."""

    def __init__(self, model: Model, prefilled: Sequence[PrefilledSequence]) -> None:
        self._model, self._heads = model, model.dimensions.kv_heads
        self.sequences = sorted((it.sequence for it in prefilled), key=lambda sequence: len(sequence.tokens))
        self._capacities = np.array([capacity_for(sequence) for sequence in self.sequences])
        self._starts = self._heads * np.concatenate([[0], self._capacities.cumsum()])
        shape = (len(model.blocks), 2, self._starts[-1], model.dimensions.head_width)
        self._cache = torch.zeros(shape, dtype=model.dtype, device=model.device)
        numbers = {sequence: number for number, sequence in enumerate(self.sequences)}
        for prefill, group in groupby(prefilled, lambda it: it.prefill):
            members = list(group)
            slots = torch.cat([self._slots(numbers[it.sequence], np.arange(len(it.sequence.tokens))) for it in members])
            for layer, pair in enumerate(prefill.keys_and_values([it.number for it in members])):
                self._cache[layer][:, slots] = pair

    def forward(
        self, ranges: Sequence[PositionRange], dispatch: HookDispatch, wanted: Sequence[Sequence[int]]
    ) -> Tensor:
        """Return the head's input for each range, which has one position."""
        numbers, positions, tokens = np.array([(it.number, it.start, it.tokens[0]) for it in ranges]).T.copy()
        slots, cache_slices = self._slots(numbers, positions), self._cache_slices(numbers, positions)
        rows = {position_range.number: [row] for row, position_range in enumerate(ranges)}

        def locate(number: int, _: Sequence[int]) -> list[int]:
            return rows[number]

        hidden, calls = embed(self._model, tokens, positions)
        for layer, call in enumerate(calls):
            attend = partial(_attend, self._cache[layer], slots, cache_slices)
            hidden = dispatch.fire(HookPoint(layer, INPUT), hidden, locate)
            hidden = run_block(self._model, layer, hidden, call, attend, dispatch, locate)
            hidden = dispatch.fire(HookPoint(layer, OUTPUT), hidden, locate)
        return self._model.finish(hidden[0])

    def _slots(self, numbers: Array | int, positions: Array) -> Tensor:
        """Return where these positions lie in the cache, as [positions, heads]."""
        heads = np.arange(self._heads)[:, None]
        return torch.from_numpy(self._starts[numbers] + heads * self._capacities[numbers] + positions).T.to(
            self._cache.device
        )

    def _cache_slices(self, numbers: Array, positions: Array) -> list[_CacheSlice]:
        # A sequence that has ended leaves a gap, which shows as a change in a number's distance from its row.
        kinds = np.stack([numbers - np.arange(len(numbers)), self._capacities[numbers], positions // TILE], 1).tolist()
        cache_slices = []
        for (shift, capacity, tile), group in groupby(range(len(numbers)), kinds.__getitem__):
            members = list(group)
            rows = slice(members[0], members[-1] + 1)
            slots = slice(*self._starts[[rows.start + shift, rows.stop + shift]].tolist())
            places = torch.from_numpy((positions[rows] % TILE).repeat(self._heads)).to(self._cache.device)
            cache_slices.append(_CacheSlice(rows, slots, capacity, tile, places))
        return cache_slices


def _attend(
    cache: Tensor,
    slots: Tensor,
    cache_slices: Sequence[_CacheSlice],
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    score_settings: ScoreSettings,
) -> Tensor:
    cache[0, slots], cache[1, slots] = keys, values
    outputs = [
        attend_decoding(
            queries[it.rows], cache[:, it.slots].unflatten(1, (-1, it.capacity)), it.tile, it.places, score_settings
        )
        for it in cache_slices
    ]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
