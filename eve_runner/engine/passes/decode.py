"""Runs sequences: prefills their prompts in batches, then decodes them in groups, which may be far larger."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch

from eve_runner.engine.kernels.attention import delegated
from eve_runner.engine.model import Model
from eve_runner.engine.passes.hooks import PositionRange, TokenSequence
from eve_runner.engine.passes.kv_cache import KVCachePasses, PrefilledSequence, capacity_for
from eve_runner.engine.passes.prefill import PrefillPass
from eve_runner.engine.passes.reference import ReferencePasses
from eve_runner.engine.passes.rows import first_edit
from eve_runner.engine.passes.sampling import advance
from eve_runner.engine.spans import CACHE_ROWS
from eve_runner.errors import EveError

BATCH_ROWS = 640  # enough for matmuls to run at their peak, and few enough for the allocator to reuse its pages


def run_sequences(model: Model, sequences: Iterable[TokenSequence], fixed: bool = False) -> Iterator[TokenSequence]:
    """Run the sequences, and yield each when it has ended. Those that generate nothing keep their order.

    A sequence's bits do not depend on the others: where the route cannot promise that, each runs alone, unless the
    caller says that the set of sequences is `fixed` by the question asked.
    """
    if model.kernels is None:
        return (_run_reference(model, sequence) for sequence in sequences)
    return map(_finished, _run_planned(model, sequences, together=fixed or model.is_invariant))


@torch.inference_mode()
def _run_reference(model: Model, sequence: TokenSequence) -> TokenSequence:
    passes, ranges = ReferencePasses(model), [PositionRange(0, sequence, 0, len(sequence.tokens))]
    while ranges:
        ranges = advance(model, passes, ranges)
    return _finished(sequence)


def _run_planned(model: Model, sequences: Iterable[TokenSequence], together: bool) -> Iterator[TokenSequence]:
    waiting: list[PrefilledSequence] = []
    capacity = 0
    for batch in _batches(sequences) if together else ([sequence] for sequence in sequences):
        with _planned(model, batch):
            prefill = PrefillPass(model, batch, prune=together)
            ranges = [PositionRange(number, sequence, 0, len(sequence.tokens)) for number, sequence in enumerate(batch)]
            continuing = {position_range.number for position_range in advance(model, prefill, ranges)}
        for number, sequence in enumerate(batch):
            if number not in continuing:
                yield sequence
                continue
            waiting.append(PrefilledSequence(sequence, prefill, number))
            capacity += capacity_for(sequence)
            if capacity >= CACHE_ROWS or not together:
                yield from _decode(model, waiting)
                capacity = 0
    if waiting:
        yield from _decode(model, waiting)


def _decode(model: Model, waiting: list[PrefilledSequence]) -> list[TokenSequence]:
    """Generate the sequences' tokens. This empties `waiting`, to free the keys and values that the KV cache copies."""
    with _planned(model, [it.sequence for it in waiting]):
        passes = KVCachePasses(model, waiting)
        waiting.clear()
        ranges = [PositionRange(at, it, len(it.tokens), len(it.tokens) + 1) for at, it in enumerate(passes.sequences)]
        while ranges:
            ranges = advance(model, passes, ranges)
    return passes.sequences


@contextmanager
def _planned(model: Model, sequences: Sequence[TokenSequence]) -> Iterator[None]:
    with torch.inference_mode(), delegated(model.network), ExitStack() as stack:
        if model.kernels and model.tuned:
            stack.enter_context(model.kernels.invariant(model.network, _hooked_outputs(model, sequences)))
        yield


def _batches(sequences: Iterable[TokenSequence]) -> Iterator[list[TokenSequence]]:
    batch: list[TokenSequence] = []
    rows = 0
    for sequence in sequences:
        length = len(sequence.tokens)
        own = length - first_edit(sequence)[1] if batch and batch[-1].tokens == sequence.tokens else length
        # Branches of a long prompt need a batch several times its length, or recomputing their trunk would dominate.
        limit = BATCH_ROWS if own == length else max(BATCH_ROWS, 8 * length)
        if batch and rows + max(own, 1) > limit:
            yield batch
            batch, rows, own = [], 0, length
        batch.append(sequence)
        rows += max(own, 1)  # a sequence that shares every row still has its own logits
    if batch:
        yield batch


def _hooked_outputs(model: Model, batch: Sequence[TokenSequence]) -> set[torch.nn.Module]:
    points = {hook.point for sequence in batch for hook in sequence.hooks}
    return {
        model.blocks[layer].get_submodule(at.path) for layer, at in points if layer is not None and at.side == "output"
    }


def _finished(sequence: TokenSequence) -> TokenSequence:
    reached = len(sequence.tokens) + len(sequence.generated)
    for hook in sequence.hooks:
        if hook.fired < hook.within(0, reached).stop:
            layer, location = hook.point
            raise EveError(
                f"{sequence.name}: the hook on the {location.side} of {location.path} in layer {layer} never fired"
            )
    return sequence
