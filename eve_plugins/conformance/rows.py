"""Checks of operations and metrics, which both compute row by row. Each check raises with what is wrong."""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from msgspec.structs import fields, replace
from torch import Tensor

from eve_plugins import Answers, Metric, Operation, Options
from eve_plugins.conformance.families import noting, require
from eve_plugins.metrics.metric import measure_logits, metric_tokens
from eve_plugins.operations.operation import apply_operation
from eve_plugins.unpinned import watched

ROWS, WIDTH, VOCABULARY = 7, 24, 1000
EVERY_ROW = slice(None)


def operation_checks(operation: Operation[Any], options: Options) -> dict[str, Callable[[], None]]:
    rows, sources, original = (_normal(seed, ROWS, WIDTH) for seed in range(3))
    sources = sources if operation.takes_source else sources[:0]

    def apply(which: slice, source: Tensor | None = None, chosen: Options = options) -> Tensor:
        given = sources[which] if source is None else source
        return apply_operation(operation, rows[which].clone(), given, original[which], chosen)

    def one_source_row() -> None:
        shared, repeated = apply(EVERY_ROW, sources[:1]), apply(EVERY_ROW, sources[:1].expand(ROWS, -1))
        require(_close(shared, repeated), "one row of the source gives another result than that row repeated")

    def strength() -> None:
        name = next(it.name for it in fields(options) if it.encode_name == operation.strength)
        value = getattr(options, name)
        weaker = replace(options, **{name: value / 2 or 0.5})
        require(not torch.equal(apply(EVERY_ROW), apply(EVERY_ROW, chosen=weaker)), f"`{name}` changes nothing")

    def half_precision() -> None:
        given = (it.bfloat16() for it in (rows, sources, original))
        _require_finite(apply_operation(operation, next(given), next(given), next(given), options))

    checks = _row_checks(operation, options, apply) | {"half precision": half_precision}
    checks |= {"one source row": one_source_row} if operation.takes_source else {}
    return checks | ({"strength": strength} if operation.strength else {})


def metric_checks(metric: Metric[Any], options: Options) -> dict[str, Callable[[], None]]:
    answers, logits = Answers(target=17, foil=3), _normal(0, ROWS, VOCABULARY)

    def measure(which: slice, scale: float = 3) -> Tensor:
        ids = metric_tokens(metric, answers, options, VOCABULARY)
        return measure_logits(metric, scale * (logits[which] if ids is None else logits[which, ids]), answers, options)

    def large_logits() -> None:
        with noting("with logits of several hundred, as GPT-2 has"):
            measure(EVERY_ROW, 300)

    return _row_checks(metric, options, measure) | {"large logits": large_logits}


def _row_checks(
    plugin: Operation[Any] | Metric[Any], options: Options, compute: Callable[[slice], Tensor]
) -> dict[str, Callable[[], None]]:
    def no_files() -> None:
        with watched(plugin, options), suppress(Exception):  # the other checks report those
            compute(EVERY_ROW)

    def determinism() -> None:
        before = _generators()
        require(_close(compute(EVERY_ROW), compute(EVERY_ROW), 0), "the same rows give another result")
        require(_generators() == before, "it uses a global random generator")

    def independence() -> None:
        alone = torch.cat([compute(slice(at, at + 1)) for at in range(ROWS)])
        require(_close(alone, compute(EVERY_ROW)), "a row's result depends on the rows that it is batched with")

    return {
        "only pinned files": no_files,  # first, before the plugin can have kept what it read
        "shape and finite values": lambda: _require_finite(compute(EVERY_ROW)),
        "determinism": determinism,
        "independent rows": independence,
    }


def _normal(seed: int, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def _require_finite(values: Tensor) -> None:
    require(values.isfinite().all(), "it returns a value that is not finite")


def _close(one: Tensor, other: Tensor, share: float = 1e-5) -> bool:
    """Take NaN as equal to itself, since another check reports it."""
    largest = float(other.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(one, other, rtol=0, atol=share * largest, equal_nan=True)


def _generators() -> tuple[object, ...]:
    numpy: Any = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:], torch.get_rng_state().tolist()
