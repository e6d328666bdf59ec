"""One forward pass, from its windows to the head and the choice of each track's next token."""

from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from eve_plugins import Array
from eve_runner.engine.kernels.heads import DenseHead
from eve_runner.engine.model import Model
from eve_runner.engine.passes.hooks import (
    HEAD_INPUT,
    LOGITS,
    HookDispatch,
    HookPoint,
    Locate,
    PositionRange,
    TokenSequence,
)
from eve_runner.errors import EveError


class Passes(Protocol):
    def advance(
        self, windows: Sequence[PositionRange], firing: HookDispatch, wanted: Sequence[Sequence[int]]
    ) -> Tensor:
        """What enters the head at the `wanted` positions of each window, in order."""


def advance(model: Model, passes: Passes, windows: Sequence[PositionRange]) -> list[PositionRange]:
    """Run one pass, and give the next window of each track whose new token has to be fed back."""
    firing = HookDispatch(windows)
    wanted = _positions(windows, firing, (HEAD_INPUT, LOGITS))
    locate = _locator(wanted)
    hidden = firing.fire(HEAD_INPUT, passes.advance(windows, firing, list(wanted.values())), locate)
    scored = [window for window in windows if window.track.scored]
    if not scored:
        return []
    wanted = _positions(scored, firing, (LOGITS,))
    rows = [row for number, positions in wanted.items() for row in locate(number, positions)]
    locate = _locator(wanted)
    logits = firing.fire(LOGITS, logits_of(model, hidden[rows]), locate).float().cpu().numpy()
    ends = end_tokens(model)
    going = [it for it in scored if _choose(it.track, logits[locate(it.number, [it.stop - 1])[0]], ends)]
    return [PositionRange(number, track, stop, stop + 1) for number, track, _, stop in going]


def logits_of(model: Model, hidden: Tensor, ids: Sequence[int] | None = None) -> Tensor:
    """[rows, vocabulary], or the columns `ids`, for which the fused route reads no other row of the head."""
    module = model.network.get_submodule(model.architecture.head)
    cap = model.logit_cap
    if ids is not None and model.mode == "planned-fused" and cap is None and module.bias is None:
        return (hidden[:, None].double() * module.get_parameter("weight")[list(ids)]).sum(-1).float()
    # A candidate may bring its own head. The kept one holds its weight, so that id cannot be another's.
    head = model.keep("every logit", id(module.weight), lambda: DenseHead(module, cap, tuned=model.tuned))
    logits = head.logits(hidden) if model.is_invariant else torch.cat([head.logits(row) for row in hidden.split(1)])
    return logits if ids is None else logits[:, list(ids)]


def end_tokens(model: Model) -> list[int]:
    end = model.network.generation_config.eos_token_id
    return end if isinstance(end, list) else [] if end is None else [end]


def cumulative_weights(logits: Array, temperature: float) -> Array:
    """A draw picks the token whose stretch of these holds it."""
    cumulative: Array = np.exp((logits.astype(np.float64) - logits.max()) / temperature).cumsum()
    return cumulative


def _choose(track: TokenSequence, logits: Array, ends: Collection[int]) -> bool:
    """Take the next token, if one is due. Whether it has to be fed back."""
    if not np.isfinite(logits).all():
        raise EveError(f"{track.name}: the logits are not finite after {len(track.generated)} generated tokens")
    if track.generated and len(track.generated) == track.new_tokens:
        return False  # this pass was only for the taps on the last token
    token = int(logits.argmax())
    track.top = token, float(logits[token])
    if track.choose:
        token = track.choose(logits)
    elif track.new_tokens and track.temperature:
        cumulative = cumulative_weights(logits, track.temperature)
        token = int(cumulative.searchsorted(track.random.random() * cumulative[-1], side="right"))
    if not track.new_tokens or token in ends:
        return False
    track.generated.append(token)
    position = len(track.tokens) + len(track.generated) - 1
    return len(track.generated) < track.new_tokens or any(tap.positions[-1] == position for tap in track.taps)


def _positions(
    windows: Sequence[PositionRange], firing: HookDispatch, points: Sequence[HookPoint]
) -> dict[int, list[int]]:
    """By track: its last position, and those that are tapped at these points."""
    wanted = {window.number: {window.stop - 1} for window in windows}
    for point in points:
        for due in firing.due.get(point, ()):
            wanted[due.number].update(due.positions)
    return {number: sorted(positions) for number, positions in wanted.items()}


def _locator(wanted: dict[int, list[int]]) -> Locate:
    pairs = ((number, position) for number, positions in wanted.items() for position in positions)
    rows = {pair: row for row, pair in enumerate(pairs)}
    return lambda number, positions: [rows[number, position] for position in positions]
