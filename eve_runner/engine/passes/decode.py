"""Running tracks: their prompts in batches, then their generated tokens in groups, which may be far larger."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch

from eve_runner.engine.kernels.attention import delegated
from eve_runner.engine.model import Model
from eve_runner.engine.passes.hooks import PositionRange, TokenSequence
from eve_runner.engine.passes.kv_cache import KVCachePasses, Prompted, room_for
from eve_runner.engine.passes.prefill import PrefillPass
from eve_runner.engine.passes.reference import ReferencePasses
from eve_runner.engine.passes.rows import first_edit
from eve_runner.engine.passes.sampling import advance
from eve_runner.engine.spans import CACHE_ROWS
from eve_runner.errors import EveError

BATCH_ROWS = 640  # enough for products to run at their peak, and few enough for the allocator to reuse its pages


def run_sequences(model: Model, tracks: Iterable[TokenSequence], fixed: bool = False) -> Iterator[TokenSequence]:
    """Run the tracks, and yield each when it has ended. Those that generate nothing keep their order.

    A track's bits do not depend on the others: where the route cannot promise that, each runs alone, unless the
    caller says that the set of tracks is `fixed` by the question asked.
    """
    if model.kernels is None:
        return (_run_stock(model, track) for track in tracks)
    return map(_finished, _run_planned(model, tracks, together=fixed or model.is_invariant))


@torch.inference_mode()
def _run_stock(model: Model, track: TokenSequence) -> TokenSequence:
    passes, windows = ReferencePasses(model), [PositionRange(0, track, 0, len(track.tokens))]
    while windows:
        windows = advance(model, passes, windows)
    return _finished(track)


def _run_planned(model: Model, tracks: Iterable[TokenSequence], together: bool) -> Iterator[TokenSequence]:
    waiting: list[Prompted] = []
    room = 0
    for batch in _batches(tracks) if together else ([track] for track in tracks):
        with _planned(model, batch):
            source = PrefillPass(model, batch, prune=together)
            windows = [PositionRange(number, track, 0, len(track.tokens)) for number, track in enumerate(batch)]
            going = {window.number for window in advance(model, source, windows)}
        for number, track in enumerate(batch):
            if number not in going:
                yield track
                continue
            waiting.append(Prompted(track, source, number))
            room += room_for(track)
            if room >= CACHE_ROWS or not together:
                yield from _generate(model, waiting)
                room = 0
    if waiting:
        yield from _generate(model, waiting)


def _generate(model: Model, waiting: list[Prompted]) -> list[TokenSequence]:
    """Empties `waiting`, which frees the prompts' keys and values once the cache has them."""
    with _planned(model, [it.track for it in waiting]):
        passes = KVCachePasses(model, waiting)
        waiting.clear()
        windows = [PositionRange(at, it, len(it.tokens), len(it.tokens) + 1) for at, it in enumerate(passes.tracks)]
        while windows:
            windows = advance(model, passes, windows)
    return passes.tracks


@contextmanager
def _planned(model: Model, tracks: Sequence[TokenSequence]) -> Iterator[None]:
    with torch.inference_mode(), delegated(model.network), ExitStack() as stack:
        if model.kernels and model.tuned:
            stack.enter_context(model.kernels.invariant(model.network, _tapped_outputs(model, tracks)))
        yield


def _batches(tracks: Iterable[TokenSequence]) -> Iterator[list[TokenSequence]]:
    batch: list[TokenSequence] = []
    rows = 0
    for track in tracks:
        length = len(track.tokens)
        own = length - first_edit(track)[1] if batch and batch[-1].tokens == track.tokens else length
        # Branches of a long prompt need a batch several times its length, or recomputing their trunk would dominate.
        limit = BATCH_ROWS if own == length else max(BATCH_ROWS, 8 * length)
        if batch and rows + max(own, 1) > limit:
            yield batch
            batch, rows, own = [], 0, length
        batch.append(track)
        rows += max(own, 1)  # a track that shares every row still has its own logits
    if batch:
        yield batch


def _tapped_outputs(model: Model, batch: Sequence[TokenSequence]) -> set[torch.nn.Module]:
    points = {tap.point for track in batch for tap in track.taps}
    return {
        model.blocks[layer].get_submodule(at.path) for layer, at in points if layer is not None and at.side == "output"
    }


def _finished(track: TokenSequence) -> TokenSequence:
    reached = len(track.tokens) + len(track.generated)
    for tap in track.taps:
        if tap.fired < tap.within(0, reached).stop:
            layer, location = tap.point
            raise EveError(
                f"{track.name}: the hook on the {location.side} of {location.path} in layer {layer} never fired"
            )
    return track
