"""Running inputs again along the tokens that they are recorded to have generated.

A tie between two tokens may fall the other way on another machine, and all that follows would then differ. So each
recorded token is fed back, and what is measured is whether it could have been the choice.
"""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np

from eve_plugins import Array
from eve_runner.engine.model import Model
from eve_runner.engine.passes.decode import run_sequences
from eve_runner.engine.passes.hooks import TokenSequence
from eve_runner.engine.passes.sampling import cumulative_weights, end_tokens
from eve_runner.errors import AuditFailed
from eve_runner.experiment.audit.readings import Reading
from eve_runner.experiment.operations.lens import lens_readings
from eve_runner.experiment.operations.passes import HookedPrompt, given_rows, summary_of
from eve_runner.experiment.operations.subject import under_study
from eve_runner.experiment.records.stored import Captured, CaptureSummary, LensReadings, Output, Prompt
from eve_runner.experiment.resolve.steps import PassParameters
from eve_runner.experiment.spec.analyses import Lens, metric_label
from eve_runner.experiment.spec.hooks import Intervention
from eve_runner.graph.step import Job
from eve_store import Reader

HALF_ROUNDING = 2.0**-11  # of a value that is stored as f16


class Claim(NamedTuple):
    """One recorded output, and what it was made under."""

    name: str
    prompt: Prompt
    interventions: list[Intervention]
    output: Output


def measure_outputs(
    job: Job, passes: PassParameters, claims: Sequence[Claim], snapshots: dict[str, bool]
) -> Iterator[tuple[Claim, list[Reading]]]:
    """Runs the claims again. `snapshots` is told whether the hashes of each one's edits came out as recorded."""
    given = given_rows(job)
    pending: dict[TokenSequence, tuple[Claim, HookedPrompt, _Follower]] = {}

    def sequences(model: Model) -> Iterator[TokenSequence]:
        for claim in sorted(claims, key=lambda it: it.prompt.tokens.ids):
            hooked = HookedPrompt(model, claim.prompt, passes, claim.interventions, given)
            hooked.sequence.choose = follower = _Follower(claim, hooked.sequence, end_tokens(model))
            pending[hooked.sequence] = claim, hooked, follower
            yield hooked.sequence

    with under_study(job) as model:
        for sequence in run_sequences(model, sequences(model)):
            claim, hooked, follower = pending.pop(sequence)
            if sequence.generated != claim.output.generated:
                raise AuditFailed(f"{claim.name}: the recorded text goes on past an end token")
            hooked.require_fired()
            if claim.output.events:
                snapshots.setdefault(claim.name, hooked.events == claim.output.events)
            readings = list(follower.readings())
            if hooked.metric_value is not None:
                values = [claim.output.logit_difference], [hooked.metric_value]
                readings.append(Reading(metric_label(passes.metric), claim.name, *values))
            for captured in claim.output.captures:
                readings += _capture(job.store, claim.name, captured, hooked.captured(captured.id).numpy())
            if passes.lens and claim.output.lens:
                readings += _lens(
                    model, passes.lens, hooked, claim.name, job.store.load(claim.output.lens, LensReadings)
                )
            yield claim, readings


class _Follower:
    """Takes the recorded tokens, and notes by what margin each would have been chosen. A miss is a negative one."""

    def __init__(self, claim: Claim, sequence: TokenSequence, ends: list[int]) -> None:
        self._claim, self._sequence, self._ends = claim, sequence, ends
        self._margins: list[float] = []
        self._logits = np.empty(0)

    def __call__(self, logits: Array) -> int:
        self._logits, sequence, recorded = logits.copy(), self._sequence, self._claim.output.generated
        if not sequence.new_tokens:
            return 0
        # A text that is shorter than it may be was ended by a token that is not recorded.
        options = [it for it in recorded[len(sequence.generated) :][:1] or self._ends if 0 <= it < len(logits)]
        if not options:
            raise AuditFailed(
                f"{self._claim.name}: the model cannot give the recorded token {len(sequence.generated) + 1}"
            )
        if sequence.temperature:
            bounds = np.append(0, cumulative_weights(logits, sequence.temperature))
            bounds, draw = bounds / bounds[-1], sequence.random.random()
            margin, token = max((min(draw - bounds[it], bounds[it + 1] - draw), it) for it in options)
        else:
            margin, token = max((_lead(logits, it), it) for it in options)
        self._margins.append(float(margin))
        return token

    def readings(self) -> Iterator[Reading]:
        name, top, logits = self._claim.name, self._claim.output.final_top1, self._logits
        if self._margins:
            unit: Final = "probability" if self._sequence.temperature else "logits"
            yield Reading("generated tokens", name, np.maximum(self._margins, 0), self._margins, unit)
        lead = _lead(logits, top.token_id) if 0 <= top.token_id < len(logits) else -np.inf
        # The other logits are not recorded. They stand on both sides, for their scale and as samples of the rounding.
        centred = logits - logits.mean()
        yield Reading("final top token", name, np.append(max(lead, 0), centred), np.append(lead, centred), "logits")
        yield Reading("final top logit", name, np.append(top.logit, logits), np.append(logits.max(), logits))


def _lead(logits: Array, token: int) -> float:
    return float(logits[token] - np.delete(logits, token).max())


def _capture(store: Reader, name: str, captured: Captured, values: Array) -> Iterator[Reading]:
    names = [f"{captured.id} of {name}, layer {layer}" for layer in captured.layers]
    if captured.tensor is None:
        for where, recorded, rows in zip(names, captured.summaries, values, strict=True):
            parts = zip(_summary_parts(recorded), _summary_parts(summary_of(rows)), strict=True)
            yield from (Reading("summary of a capture", where, *pair) for pair in parts)
    elif store.has_all(captured.tensor):
        stored = store.read_array(captured.tensor)
        if stored.dtype == np.float16 and stored.shape == values.shape:
            reach = HALF_ROUNDING * np.abs(values)
            stored = np.where(np.isfinite(stored), values.clip(stored - reach, stored + reach), stored)
        yield from (Reading("capture", *layer) for layer in zip(names, stored, values, strict=True))


def _summary_parts(summary: CaptureSummary) -> list[Sequence[float | None]]:
    """Splits a summary into groups of values that share a scale."""
    return [[summary.finite], [summary.minimum, summary.maximum, summary.mean], [summary.l2_norm]]


def _lens(model: Model, table: Lens, hooked: HookedPrompt, name: str, recorded: LensReadings) -> Iterator[Reading]:
    """Ids and ranks can swap in a tie, so each is judged by the log-probability that it stands for."""
    for old, (new, scores) in zip(recorded.readings, lens_readings(model, table, hooked.lens_reads), strict=True):
        where, ranked = f"{name}, layer {new.layer}, position {new.position}", np.sort(scores)[::-1]
        guesses = [*old.top, *old.targets]
        stated = [it.log_probability for it in guesses]
        by_id = [_at(scores, it.token_id) for it in guesses]
        by_rank = [_at(ranked, it.rank - 1) for it in guesses]
        yield Reading("lens log-probabilities", where, stated, by_id)
        yield Reading("lens ranks", where, stated + stated[: len(old.top)], [*by_rank, *ranked[: len(old.top)]])
        yield Reading("lens entropy and KL", where, [old.entropy, old.divergence], [new.entropy, new.divergence])


def _at(values: Array, index: int) -> float:
    return float(values[index]) if 0 <= index < len(values) else np.nan
