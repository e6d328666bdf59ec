"""The logit lens: what the model would predict if a layer were its last."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from scipy.special import log_softmax

from eve_plugins import Array
from eve_runner.engine.model import Model
from eve_runner.engine.passes.hooks import Read
from eve_runner.engine.passes.sampling import logits_of
from eve_runner.errors import EveError
from eve_runner.experiment.records.sites import listed
from eve_runner.experiment.records.stored import Guess, LensReading, LensReadings
from eve_runner.experiment.spec.analyses import Lens

ROWS_AT_ONCE = 128


def read_lens(model: Model, table: Lens, reads: Mapping[int, Read]) -> LensReadings:
    """Compute the lens from `reads`, the outputs of the table's layers and of the last layer."""
    return LensReadings([reading for reading, _ in lens_readings(model, table, reads)])


def lens_readings(model: Model, table: Lens, reads: Mapping[int, Read]) -> Iterator[tuple[LensReading, Array]]:
    """Yield each reading with the log-probabilities that it was made from."""
    layers, positions = list(reads), next(iter(reads.values())).positions
    for position, logits in zip(positions, _logits(model, reads), strict=True):
        if not np.isfinite(logits).all():
            raise EveError(f"the lens gives logits that are not finite at position {position}")
        scores = log_softmax(logits.astype(np.float64), axis=-1)
        final = np.exp(scores[-1])
        for layer in listed(table.layers):
            own = scores[layers.index(layer)]
            threshold = np.partition(own, -min(table.top_k, len(own)))[-min(table.top_k, len(own))]
            top = sorted(np.flatnonzero(own >= threshold), key=lambda id: -own[id])[: table.top_k]
            reading = LensReading(
                layer,
                position,
                top=[_guess(own, int(id)) for id in top],
                targets=[_guess(own, int(id)) for id in table.targets],
                entropy=float(-(np.exp(own) * own).sum()),
                divergence=float((final * (scores[-1] - own)).sum()),
            )
            yield reading, own


def _logits(model: Model, reads: Mapping[int, Read]) -> Iterator[Array]:
    """Yield the logits at each position in turn, [layers, vocabulary]."""
    streams = torch.stack([read.rows for read in reads.values()], 1)
    for part in streams.split(max(1, ROWS_AT_ONCE // len(reads))):
        yield from logits_of(model, model.finish(part.flatten(0, 1))).unflatten(0, part.shape[:2]).float().cpu().numpy()


def _guess(scores: Array, id: int) -> Guess:
    return Guess(id, float(scores[id]), 1 + int((scores > scores[id]).sum()))
