"""Takes one forward pass through the head, and samples each sequence's next token."""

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


class ForwardPasses(Protocol):
    def forward(
        self, ranges: Sequence[PositionRange], dispatch: HookDispatch, wanted: Sequence[Sequence[int]]
    ) -> Tensor:
        """Return the head's input at the `wanted` positions of each range, in order."""


def advance(model: Model, passes: ForwardPasses, ranges: Sequence[PositionRange]) -> list[PositionRange]:
    """Run one pass, and return the next range of each sequence whose new token has to be fed back."""
    dispatch = HookDispatch(ranges)
    wanted = _positions(ranges, dispatch, (HEAD_INPUT, LOGITS))
    locate = _locator(wanted)
    hidden = dispatch.fire(HEAD_INPUT, passes.forward(ranges, dispatch, list(wanted.values())), locate)
    scored = [position_range for position_range in ranges if position_range.sequence.scored]
    if not scored:
        return []
    wanted = _positions(scored, dispatch, (LOGITS,))
    rows = [row for number, positions in wanted.items() for row in locate(number, positions)]
    locate = _locator(wanted)
    logits = dispatch.fire(LOGITS, logits_of(model, hidden[rows]), locate).float().cpu().numpy()
    ends = end_tokens(model)
    continuing = [it for it in scored if _choose(it.sequence, logits[locate(it.number, [it.stop - 1])[0]], ends)]
    return [PositionRange(number, sequence, stop, stop + 1) for number, sequence, _, stop in continuing]


def logits_of(model: Model, hidden: Tensor, ids: Sequence[int] | None = None) -> Tensor:
    """Return the logits, [rows, vocabulary]. Given `ids`, return those columns: the fused route reads no others."""
    module = model.network.get_submodule(model.architecture.head)
    softcap = model.logit_cap
    if ids is not None and model.mode == "planned-fused" and softcap is None and module.bias is None:
        return (hidden[:, None].double() * module.get_parameter("weight")[list(ids)]).sum(-1).float()
    # A candidate may bring its own head. The kept one holds its weight, so that id cannot be another's.
    head = model.keep("every logit", id(module.weight), lambda: DenseHead(module, softcap, tuned=model.tuned))
    logits = head.logits(hidden) if model.is_invariant else torch.cat([head.logits(row) for row in hidden.split(1)])
    return logits if ids is None else logits[:, list(ids)]


def end_tokens(model: Model) -> list[int]:
    end = model.network.generation_config.eos_token_id
    return end if isinstance(end, list) else [] if end is None else [end]


def cumulative_weights(logits: Array, temperature: float) -> Array:
    """Return the running sum of the unnormalised probabilities. A draw picks the token whose stretch holds it."""
    cumulative: Array = np.exp((logits.astype(np.float64) - logits.max()) / temperature).cumsum()
    return cumulative


def _choose(sequence: TokenSequence, logits: Array, ends: Collection[int]) -> bool:
    """Take the next token, if one is due, and return whether it has to be fed back."""
    if not np.isfinite(logits).all():
        raise EveError(f"{sequence.name}: the logits are not finite after {len(sequence.generated)} generated tokens")
    if sequence.generated and len(sequence.generated) == sequence.new_tokens:
        return False  # this pass was only for the hooks on the last token
    token = int(logits.argmax())
    sequence.top = token, float(logits[token])
    if sequence.choose:
        token = sequence.choose(logits)
    elif sequence.new_tokens and sequence.temperature:
        cumulative = cumulative_weights(logits, sequence.temperature)
        token = int(cumulative.searchsorted(sequence.random.random() * cumulative[-1], side="right"))
    if not sequence.new_tokens or token in ends:
        return False
    sequence.generated.append(token)
    position = len(sequence.tokens) + len(sequence.generated) - 1
    return len(sequence.generated) < sequence.new_tokens or any(
        hook.positions[-1] == position for hook in sequence.hooks
    )


def _positions(
    ranges: Sequence[PositionRange], dispatch: HookDispatch, points: Sequence[HookPoint]
) -> dict[int, list[int]]:
    """Return, by sequence, its last position and those that are hooked at these points."""
    wanted = {position_range.number: {position_range.stop - 1} for position_range in ranges}
    for point in points:
        for pending in dispatch.pending.get(point, ()):
            wanted[pending.number].update(pending.positions)
    return {number: sorted(positions) for number, positions in wanted.items()}


def _locator(wanted: dict[int, list[int]]) -> Locate:
    pairs = ((number, position) for number, positions in wanted.items() for position in positions)
    rows = {pair: row for row, pair in enumerate(pairs)}
    return lambda number, positions: [rows[number, position] for position in positions]
