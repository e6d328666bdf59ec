"""The checks that derive a result's figures again from its measurements, with the code that first assembled them."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import msgspec
import numpy as np
from msgspec.structs import replace

from eve_plugins import Array
from eve_runner.experiment.records import stored as records
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.records.sites import listed
from eve_runner.experiment.records.stored import LENS
from eve_runner.experiment.results import assembly
from eve_runner.experiment.spec.analyses import Lens, Patching, Sweep
from eve_runner.graph.divergence import differing_paths
from eve_runner.runs.checks import require
from eve_store import Link, Tensor, some_of

# Stored figures may come from code that summed in another order, and their sign test is from a beta function.
RELATIVE = 1e-8
RELATIVE_FP32 = 2**-22
OF_LARGEST = 1e-10
"""A bound near zero may be off by this share of the largest value behind it."""


def figure_checks(run: RecordedExperiment) -> Iterator[tuple[str, Callable[[], str]]]:
    """Yield the checks of figures that the protocol calls for."""
    protocol = run.protocol
    if protocol.runs_inputs:
        yield "decoded texts", lambda: _texts(run)
    if lens := protocol.lens:
        yield "lens readings", lambda: _lens(run, lens)
    if patching := protocol.patching:
        yield "patching figures", lambda: _patching(run, patching)
    if sweep := protocol.sweep:
        yield "sweep figures", lambda: _sweep(run, sweep)
        yield "sweep distances", lambda: _distances(run)


def require_equal(stored: object, derived: object, fault: str) -> None:
    if stored != derived:
        paths = list(differing_paths(*msgspec.to_builtins([stored, derived])))
        require(False, f"{fault}, at: {some_of(paths, 8)}" if any(paths) else fault)


def _texts(run: RecordedExperiment) -> str:
    vocabulary = range(run.protocol.model.dimensions.vocabulary)
    for shard in run.result.shards:
        generated, tokens = assembly.to_decode(run.store, [shard.outputs, *shard.points])
        texts = run.store.load(shard.texts, records.DecodedTexts)
        require(
            (set(texts.generated), set(texts.tokens)) == (set(generated), set(tokens)),
            "the decoded texts are not those of the outputs' tokens",
        )
        require(not texts.generated.get(""), "there is a generated text where no token was generated")
        ids = set(tokens.values()).union(*generated.values())
        require(all(id in vocabulary for id in ids), "an output has a token that is not in the model's vocabulary")
    return "every token of the outputs has a text, and nothing else has"


def _lens(run: RecordedExperiment, table: Lens) -> str:
    sizes, count = run.protocol.model.dimensions, 0
    for prompt, output, _ in run.every_answer():
        readings = run.lens(output)
        positions = prompt.selections[LENS].positions if LENS in prompt.selections else []
        require(
            [(it.position, it.layer) for it in readings] == list(product(positions, listed(table.layers))),
            f"the lens of {prompt.id} has other positions or layers than were asked for",
        )
        for it in readings:
            name = f"the lens of {prompt.id} at position {it.position}, layer {it.layer}"
            require(
                len({guess.token_id for guess in it.top}) == len(it.top) == min(table.top_k, sizes.vocabulary),
                f"{name} has another number of likeliest tokens than was asked for",
            )
            require([guess.token_id for guess in it.targets] == table.targets, f"{name} has other targets")
            require(it.layer < sizes.layers - 1 or it.divergence == 0, f"{name} diverges from itself")
            _require_ranked(name, it)
        count += len(readings)
    return f"{count:,} reading(s) are those asked for, and their ranks follow from their probabilities"


def _require_ranked(name: str, reading: records.LensReading) -> None:
    scores = [guess.log_probability for guess in reading.top]
    require(scores == sorted(scores, reverse=True), f"{name} is out of order")
    top = {guess.token_id: guess for guess in reading.top}
    for guess in reading.top + reading.targets:
        least = 1 + sum(score > guess.log_probability for score in scores)
        ranked = guess.rank == least if least <= len(scores) else guess.rank >= least
        placed = top[guess.token_id] == guess if guess.token_id in top else guess.log_probability <= scores[-1]
        require(ranked and placed, f"in {name}, the rank of the token {guess.token_id} does not fit the probabilities")


def _patching(run: RecordedExperiment, table: Patching) -> str:
    store, stored = run.store, run.patching
    assert stored is not None
    require_equal(stored, assembly.patching_result(table, stored.pieces, stored.sites), "patching has other labels")
    require(stored.sites.keys() == set(table.sites), "patching has other sites than were asked for")
    require(len(stored.pieces) == len(run.protocol.pairs), "patching has other groups of pairs than the protocol")
    for link, group in zip(stored.pieces, run.protocol.pairs, strict=True):
        piece, count = store.load(link, records.PatchedPairs), len(store.load(group, records.Pairs).pairs)
        require(len(piece.baselines) == count, "a group of pairs has another number of baselines")
        require(piece.sites.keys() == set(table.sites), "a group of pairs has other sites than were asked for")
        for site, grid in piece.sites.items():
            heads = [len(stored.heads)] if run.protocol.sites[site].per_head else []
            shape = (count, len(stored.layers), len(stored.positions), *heads)
            require(_is_fp32(run, grid, shape), f"the grid of {site} is not float32 {shape}")
    for site, figures in stored.sites.items():
        values = run.patched(site)
        require(np.isfinite(values).all(), f"a value of the metric at {site} is not finite")
        mean, low, high = assembly.site_figures(table, values)
        require(_holds(run, figures.mean, mean, 0, 0), f"the mean at {site} does not recompute")
        slack = OF_LARGEST * float(np.abs(values).max())
        for name, held, bound in (("low", figures.low, low), ("high", figures.high, high)):
            require(_holds(run, held, bound, RELATIVE_FP32, slack), f"the {name} bound at {site} does not recompute")
    return f"the axes are the protocol's, and the means and intervals at {len(stored.sites)} site(s) recompute"


def _is_fp32(run: RecordedExperiment, link: Link, shape: tuple[int, ...]) -> bool:
    tensor = run.store.load(link, Tensor)
    return (tensor.dtype, tensor.shape) == ("float32", shape)


def _holds(run: RecordedExperiment, link: Link | None, derived: Array | None, relative: float, slack: float) -> bool:
    if link is None or derived is None:
        return link is None and derived is None
    return _is_fp32(run, link, derived.shape) and np.allclose(run.store.read_array(link), derived, relative, slack)


def _sweep(run: RecordedExperiment, table: Sweep) -> str:
    for point, (stored, pairs) in zip(table.points(), _points(run), strict=True):
        derived = assembly.summarize_point(table, point, pairs, stored.peak_relative_l2, counted_tail)
        if stored.effect and derived.effect:
            derived = replace(derived, effect=_rounded_alike(stored.effect, derived.effect))
        require_equal(stored, derived, f"the figures of the point {point.label} do not recompute")
    return f"the figures of {len(table.points()):,} point(s) recompute from their outputs"


def counted_tail(most: int, count: int) -> float:
    ways, total = 1, 0
    for heads in range(most + 1):
        total += ways
        ways = ways * (count - heads) // (heads + 1)
    return total / (1 << count)


def _rounded_alike(stored: records.EffectSize, derived: records.EffectSize) -> records.EffectSize:
    """Return `derived`, with each stored figure that differs from it by rounding alone."""
    bound = OF_LARGEST * max(map(abs, derived.changes))
    slacks = {"mean": 0, "standard_deviation": 0, "standard_error": 0, "low": bound, "high": bound, "sign_test": 1e-300}
    close = [name for name, slack in slacks.items() if _close(getattr(stored, name), getattr(derived, name), slack)]
    return replace(derived, **{name: getattr(stored, name) for name in close})


def _distances(run: RecordedExperiment) -> str:
    for stored, pairs in _points(run):
        require(
            _close(stored.peak_relative_l2, assembly.peak_relative_l2(run.store, pairs)),
            f"the peak relative L2 of the point {stored.point.label} does not recompute",
        )
    return "each point's peak relative L2 recomputes from its captures"


def _points(run: RecordedExperiment) -> Iterator[tuple[records.PointSummary, assembly.Compared]]:
    return zip(run.sweep.points if run.sweep else (), assembly.compared(run.store, run.result.shards), strict=True)


def _close(stored: float | None, derived: float | None, slack: float = 0) -> bool:
    if stored is None or derived is None:
        return stored is derived
    return math.isclose(stored, derived, rel_tol=RELATIVE, abs_tol=slack)
