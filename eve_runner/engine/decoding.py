"""Running tracks: batching them, the head, and the decode loop."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from eve_plugins import Array
from eve_runner.engine.attention import delegated
from eve_runner.engine.heads import DenseHead
from eve_runner.engine.model import Model
from eve_runner.engine.planned import PlannedPasses
from eve_runner.engine.rows import first_edit
from eve_runner.engine.stock import StockPasses
from eve_runner.engine.tracks import HEAD_INPUT, LOGITS, Firing, Locate, Point, Track, Window
from eve_runner.errors import EveError
from eve_runner.graph.environment import has_onednn

BATCH_ROWS = 640  # enough for products to run at their peak, and few enough for the allocator to reuse its pages
CACHE_ROWS = 8192  # prompt and generated tokens whose keys and values a batch may hold


def is_invariant(model: Model) -> bool:
    """Whether the route gives a row the same bits in any batch."""
    return model.tuned and has_onednn()


def run_tracks(model: Model, tracks: Iterable[Track], fixed: bool = False) -> Iterator[Track]:
    """Run the tracks, and yield each as its batch ends.

    A track's bits do not depend on the others: where the route cannot promise that, each runs alone, unless the
    caller says that the set of tracks is `fixed` by the question asked.
    """
    together = model.kernels is not None and (fixed or is_invariant(model))
    for batch in _batches(tracks) if together else ([track] for track in tracks):
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode())
            if model.kernels is None:
                _Batch(model, batch, StockPasses(model)).run()
            else:
                stack.enter_context(delegated(model.network))
                if model.tuned:
                    stack.enter_context(model.kernels.invariant(model.network, _tapped_outputs(model, batch)))
                _Batch(model, batch, PlannedPasses(model, batch, prune=together)).run()
        for track in batch:
            _require_fired(track)
        yield from batch


def logits_of(model: Model, hidden: Tensor, ids: Sequence[int] | None = None) -> Tensor:
    """[rows, vocabulary], or the columns `ids`, for which the fused route reads no other row of the head."""
    module = model.network.get_submodule(model.architecture.head)
    cap = getattr(model.network.config, "final_logit_softcapping", None)
    if ids is not None and model.mode == "planned-fused" and cap is None and module.bias is None:
        return (hidden[:, None].double() * module.get_parameter("weight")[list(ids)]).sum(-1).float()
    # A candidate may bring its own head. The kept one holds its weight, so that id cannot be another's.
    head = model.keep("every logit", id(module.weight), lambda: DenseHead(module, cap, tuned=model.tuned))
    logits = head.logits(hidden) if is_invariant(model) else torch.cat([head.logits(row) for row in hidden.split(1)])
    return logits if ids is None else logits[:, list(ids)]


def _batches(tracks: Iterable[Track]) -> Iterator[list[Track]]:
    batch: list[Track] = []
    rows = held = 0
    for track in tracks:
        length = len(track.tokens)
        own = length - first_edit(track)[1] if batch and batch[-1].tokens == track.tokens else length
        # Branches of a long prompt need a batch several times its length, or recomputing their trunk would dominate.
        limit = BATCH_ROWS if own == length else max(BATCH_ROWS, 8 * length)
        if batch and (rows + own > limit or (track.new_tokens and held + own + track.new_tokens > CACHE_ROWS)):
            yield batch
            batch, rows, held, own = [], 0, 0, length
        batch.append(track)
        rows, held = rows + own, held + own + track.new_tokens
    if batch:
        yield batch


def _tapped_outputs(model: Model, batch: Sequence[Track]) -> set[torch.nn.Module]:
    points = {tap.point for track in batch for tap in track.taps}
    return {
        model.blocks[layer].get_submodule(at.path) for layer, at in points if layer is not None and at.side == "output"
    }


def _require_fired(track: Track) -> None:
    reached = len(track.tokens) + len(track.generated)
    for tap in track.taps:
        if tap.fired < tap.within(0, reached).stop:
            layer, location = tap.point
            raise EveError(
                f"{track.name}: the hook on the {location.side} of {location.path} in layer {layer} never fired"
            )


class _Batch:
    def __init__(self, model: Model, tracks: Sequence[Track], passes: PlannedPasses | StockPasses) -> None:
        self._model = model
        self._tracks = tracks
        self._passes = passes
        self._random = {track: random.Random(track.seed) for track in tracks if track.temperature}
        ends = model.network.generation_config.eos_token_id
        self._ends = set(ends if isinstance(ends, list) else [ends])

    def run(self) -> None:
        windows = [Window(number, track, 0, len(track.tokens)) for number, track in enumerate(self._tracks)]
        while windows:
            firing = Firing(windows)
            wanted = _positions(windows, firing, (HEAD_INPUT, LOGITS))
            hidden = self._passes.advance(windows, firing, list(wanted.values()))
            locate = _locator(wanted)
            hidden = firing.fire(HEAD_INPUT, hidden, locate)
            scored = [window for window in windows if window.track.scored]
            if not scored:
                return
            wanted = _positions(scored, firing, (LOGITS,))
            rows = [row for number, positions in wanted.items() for row in locate(number, positions)]
            locate = _locator(wanted)
            logits = firing.fire(LOGITS, logits_of(self._model, hidden[rows]), locate).float().cpu().numpy()
            going = [it for it in scored if self._choose(it.track, logits[locate(it.number, [it.stop - 1])[0]])]
            windows = [Window(number, track, stop, stop + 1) for number, track, _, stop in going]

    def _choose(self, track: Track, logits: Array) -> bool:
        """Take the next token, if one is due. Whether it has to be fed back."""
        if not np.isfinite(logits).all():
            raise EveError(f"{track.name}: the logits are not finite after {len(track.generated)} generated tokens")
        if track.generated and len(track.generated) == track.new_tokens:
            return False  # this pass was only for the taps on the last token
        token = int(logits.argmax())
        track.top = token, float(logits[token])
        if not track.new_tokens:
            return False
        if track.temperature:
            cumulative = np.exp((logits.astype(np.float64) - logits[token]) / track.temperature).cumsum()
            token = int(cumulative.searchsorted(self._random[track].random() * cumulative[-1], side="right"))
        if token in self._ends:
            return False
        track.generated.append(token)
        position = len(track.tokens) + len(track.generated) - 1
        return len(track.generated) < track.new_tokens or any(tap.positions[-1] == position for tap in track.taps)


def _positions(windows: Sequence[Window], firing: Firing, points: Sequence[Point]) -> dict[int, list[int]]:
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
