"""Computes causal attention for many sequences at once, so that a row's bits do not depend on its batch.

Torch's attention blocks its work by the batch's length, so padding, neighbours and a reused prefix all move bits.
Here queries go in tiles aligned to absolute positions, and a tile always reads the keys up to its own end.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, PreTrainedModel

from eve_plugins import Array

TILE = 16
IMPLEMENTATION = "eve_rows"


class ScoreSettings(NamedTuple):
    scale: float | None
    sliding_window: int | None
    softcap: float | None


Attend: TypeAlias = Callable[[Tensor, Tensor, Tensor, ScoreSettings], Tensor]
"""Maps queries, keys and values, each [rows, heads, head width], to the heads' outputs."""


def padded(length: int, multiple: int = TILE) -> int:
    return -(-length // multiple) * multiple


@contextmanager
def delegated(network: PreTrainedModel) -> Iterator[None]:
    """Make the attention modules call the `Attend` that their block is given as `attend`, and build no masks."""
    AttentionInterface.register(IMPLEMENTATION, _delegate)
    original, network.config._attn_implementation = network.config._attn_implementation, IMPLEMENTATION
    try:
        yield
    finally:
        network.config._attn_implementation = original


def _delegate(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, **options: Any
) -> tuple[Tensor, None]:
    score_settings = ScoreSettings(options.get("scaling"), options.get("sliding_window"), options.get("softcap"))
    return attend(query[0].transpose(0, 1), key[0].transpose(0, 1), value[0].transpose(0, 1), score_settings)[
        None
    ], None


class _TileGroup(NamedTuple):
    """Sequences whose queries lie in the same tiles."""

    size: int
    tiles: range
    queries: Tensor
    """The row for each place of each tile. An empty place takes any row, and its output is dropped."""
    keys: Tensor
    rows: Tensor
    places: Tensor


class AttentionLayout:
    """Knows where each query sits and which keys it sees. `contexts[owner]` lists the keys of a query's sequence."""

    def __init__(self, contexts: Array, owner: Array, position: Array, device: torch.device) -> None:
        first, last = np.full(len(contexts), contexts.shape[1]), np.full(len(contexts), -1)
        np.minimum.at(first, owner, position // TILE)
        np.maximum.at(last, owner, position // TILE)
        self._groups = []
        for start, end in sorted(set(zip(first[owner].tolist(), last[owner].tolist(), strict=True))):
            members = (first == start) & (last == end)
            count, span = int(members.sum()), (end + 1 - start) * TILE
            (rows,) = members[owner].nonzero()
            places = (members.cumsum() - 1)[owner[rows]] * span + position[rows] - start * TILE
            queries = np.zeros(count * span, np.int64)
            queries[places] = rows
            indexes = (queries, contexts[members, : (end + 1) * TILE].ravel(), rows, places)
            self._groups.append(
                _TileGroup(count, range(start, end + 1), *(torch.from_numpy(it).to(device) for it in indexes))
            )

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, score_settings: ScoreSettings) -> Tensor:
        if len(self._groups) == 1:
            return _attend_group(self._groups[0], queries, keys, values, score_settings)
        outputs = queries.new_empty(queries.shape)
        for group in self._groups:
            outputs.index_copy_(0, group.rows, _attend_group(group, queries, keys, values, score_settings))
        return outputs


def attend_decoding(queries: Tensor, cache: Tensor, tile: int, places: Tensor, score_settings: ScoreSettings) -> Tensor:
    """Attend from one generated token of each sequence, which is a tile to itself, whatever its neighbours are.

    `cache` holds the keys and the values, each [sequences x key heads, positions, head width]. `places` has each
    token's place in the tile, once for every key head.
    """
    # Not through the fused kernel: with one query, its bits depend on which thread's buffer it is given.
    mask = _mask(tile, score_settings.sliding_window, queries.dtype, queries.device).index_select(0, places)[:, None]
    keys, values = cache[:, :, (tile + 1) * TILE - mask.shape[-1] : (tile + 1) * TILE]
    grouped = queries.reshape(len(keys), -1, queries.shape[-1])
    return _attend_plainly(grouped, keys, values, mask, score_settings).view(queries.shape)


def _gather(rows: Tensor, index: Tensor, count: int) -> Tensor:
    """Gather the indexed rows as [count, heads, positions, head width]."""
    return rows.index_select(0, index).view(count, -1, *rows.shape[1:]).transpose(1, 2)


def _attend_group(
    group: _TileGroup, queries: Tensor, keys: Tensor, values: Tensor, score_settings: ScoreSettings
) -> Tensor:
    keys, values = _gather(keys, group.keys, group.size), _gather(values, group.keys, group.size)
    outputs = []
    for tile, tile_queries in zip(group.tiles, _gather(queries, group.queries, group.size).split(TILE, 2), strict=True):
        mask = _mask(tile, score_settings.sliding_window, queries.dtype, queries.device)
        seen = slice((tile + 1) * TILE - mask.shape[1], (tile + 1) * TILE)
        outputs.append(
            _attend_tile(tile_queries, keys[:, :, seen], values[:, :, seen], mask, score_settings).transpose(1, 2)
        )
    joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)
    return joined.flatten(0, 1).index_select(0, group.places)


def _attend_tile(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, score_settings: ScoreSettings) -> Tensor:
    if score_settings.softcap is None:
        return functional.scaled_dot_product_attention(
            queries, keys, values, mask, scale=score_settings.scale, enable_gqa=True
        )
    # The fused kernel cannot cap its scores.
    grouped = queries.reshape(keys.shape[0] * keys.shape[1], -1, queries.shape[-1])
    keys, values = (it.flatten(0, 1).contiguous() for it in (keys, values))
    return _attend_plainly(grouped, keys, values, mask.repeat(grouped.shape[1] // TILE, 1), score_settings).view(
        queries.shape
    )


def _attend_plainly(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, score_settings: ScoreSettings
) -> Tensor:
    """Attend by plain matmuls, on [sequences x key heads, rows, head width]: queries that share keys are rows."""
    scale = score_settings.scale or queries.shape[-1] ** -0.5
    if score_settings.softcap is None:
        scores = torch.baddbmm(mask, queries, keys.mT, alpha=scale)
    else:
        scores = (
            torch.tanh(torch.bmm(queries, keys.mT) * (scale / score_settings.softcap)) * score_settings.softcap + mask
        )
    return torch.bmm(scores.softmax(-1), values)


@lru_cache(maxsize=64)
def _mask(tile: int, window: int | None, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a tile's causal mask, [TILE, keys], from the first tile of keys that the sliding window reaches."""
    start, stop = tile * TILE, (tile + 1) * TILE
    reach = window or stop
    distance = torch.arange(start, stop)[:, None] - torch.arange(max(0, start - reach + 1) // TILE * TILE, stop)
    return (
        torch.zeros(distance.shape, dtype=dtype)
        .masked_fill((distance < 0) | (distance >= reach), -torch.inf)
        .to(device)
    )
