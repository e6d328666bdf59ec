"""What an experiment stores. Loads neither torch nor numpy.

receipt -> protocol -> prompts, a shard of inputs a record
        -> result   -> shards -> outputs -> tensors and lens readings
                    -> patching, sweep
"""

from typing import Literal

from msgspec import Struct

from eve_plugins.sites.site import Descriptor
from eve_runner.experiment.records.selection import TokenSelection
from eve_runner.experiment.records.tokens import TextSpan, Tokenized
from eve_runner.experiment.spec.analyses import Lens, Patching, Sweep, SweepPoint, metric_of
from eve_runner.experiment.spec.experiment import Generation
from eve_runner.experiment.spec.hooks import Capture, Intervention
from eve_runner.inputs.model import ModelPin
from eve_runner.inputs.pins import FilePin
from eve_runner.runs.receipt import Receipt
from eve_runner.spec.plugin_tables import PluginTable
from eve_runner.spec.tables import Mode
from eve_store import Link, Record

# Keys of `Prompt.selections` that no capture or intervention can have as its id.
LENS, EFFECT = "[lens]", "[effect]"


class Prompt(Struct, frozen=True):
    id: str
    tokens: Tokenized
    message: TextSpan | None
    """The user's text lies here in what a chat template made of it."""
    selections: dict[str, TokenSelection]
    """Each capture and intervention that addresses this input has an entry under its id."""
    contrast: tuple[int, int] | None = None
    """A sweep's effect has this target and foil."""


class Prompts(Record, tag="eve.prompts.v1", frozen=True):
    prompts: list[Prompt]


class SourceRows(Record, tag="eve.source-rows.v1", frozen=True):
    """An intervention takes these rows from outside its own pass: little-endian FP32, [layers, rows, width]."""

    layers: list[int] | None
    """This is None where one entry serves every layer."""
    shape: tuple[int, int, int]
    data: bytes


class AlignedPair(Struct, frozen=True):
    clean: str
    corrupted: str
    clean_tokens: list[int]
    corrupted_tokens: list[int]
    target: int
    foil: int
    positions: list[list[int]]
    """Each entry of the position axis lists the tokens that are patched together."""


class Pairs(Record, tag="eve.pairs.v1", frozen=True):
    pairs: list[AlignedPair]


class CandidatePin(Struct, frozen=True):
    result: str
    """This is the result id of the study."""
    name: str


class ExperimentProtocol(Record, tag="eve.experiment-protocol.v1", frozen=True, kw_only=True):
    """A protocol is the question asked. Layers and heads are lists here, and other files and runs are named by hash."""

    seed: int
    model: ModelPin
    tokenizer: FilePin
    candidate: CandidatePin | None
    sites: dict[str, Descriptor]
    generation: Generation
    prompts: list[Link]
    captures: list[Capture]
    interventions: list[Intervention]
    bundle_rows: dict[str, Link]
    """Each intervention's rows from another run are kept, so that this one can be repeated without it."""
    patching: Patching | None
    pairs: list[Link]
    sweep: Sweep | None
    lens: Lens | None

    @property
    def sweep_metric(self) -> PluginTable | None:
        return metric_of(self.sweep.effect) if self.sweep and self.sweep.effect else None

    @property
    def runs_inputs(self) -> bool:
        """A spec that only patches has no use for an ordinary pass over its inputs."""
        return not self.patching or bool(self.captures or self.lens or self.generation.max_new_tokens)


class CaptureSummary(Struct, frozen=True):
    """This sums up a capture's finite values at one layer. A figure is None where there are none."""

    finite: int
    minimum: float | None
    maximum: float | None
    mean: float | None
    l2_norm: float


class Captured(Struct, frozen=True):
    id: str
    site: str
    layers: list[int]
    """A site of the head counts as layer 0."""
    positions: list[int]
    width: int
    tensor: Link | None
    """The tensor is [layers, positions, width], or None for a capture that keeps only `summaries`, one a layer."""
    summaries: list[CaptureSummary]


class Event(Struct, frozen=True):
    """An event records an intervention as it was applied at one layer."""

    intervention: str
    site: str
    layer: int
    positions: list[int]
    operation: str
    source: str | None
    snapshot: str
    """This is the SHA-256 of the first selected row before any edit there."""


class TopToken(Struct, frozen=True):
    token_id: int
    logit: float


class Output(Struct, frozen=True):
    input: str
    generated: list[int]
    final_top1: TopToken
    captures: list[Captured]
    events: list[Event]
    lens: Link | None
    logit_difference: float | None
    """This holds the metric of a sweep's effect, whichever that is."""


class Outputs(Record, tag="eve.outputs.v1", frozen=True):
    """This holds one output for each prompt of a shard."""

    outputs: list[Output]


class OutputSets(Record, tag="eve.output-sets.v1", frozen=True):
    """One step gives this: the outputs of a shard under each of its sets of interventions."""

    sets: list[Link]


def shard_step(shard: int, group: int) -> str:
    """Name the step that runs a shard under one group of `intervention_sets`."""
    return f"inputs/{shard}/points/{group - 1}" if group else f"inputs/{shard}"


class Guess(Struct, frozen=True):
    token_id: int
    log_probability: float
    rank: int
    """The likeliest token has rank 1."""


class LensReading(Struct, frozen=True):
    layer: int
    position: int
    top: list[Guess]
    targets: list[Guess]
    entropy: float
    divergence: float
    """This is KL(the model's last layer, this layer), in nats like the entropy."""


class LensReadings(Record, tag="eve.lens.v1", frozen=True):
    readings: list[LensReading]


class DecodedTexts(Record, tag="eve.texts.v1", frozen=True):
    """This holds what the tokens in a shard's outputs decode to, so that reading a run needs no tokenizer."""

    generated: dict[str, str]
    """Each key is a text's token ids, joined with spaces."""
    tokens: dict[str, str]

    def of(self, ids: list[int]) -> str:
        return self.generated[" ".join(map(str, ids))]

    def token(self, id: int) -> str:
        return self.tokens[str(id)]


class Shard(Struct, frozen=True):
    outputs: Link
    """Under a sweep, these are the outputs of the baseline, which has no interventions."""
    points: list[Link]
    texts: Link


class PatchedPairs(Record, tag="eve.patched-pairs.v1", frozen=True):
    """This holds the metric's values for a few pairs."""

    baselines: list[tuple[float, float]]
    """Each pair has two unpatched values, in the order of `PatchingResult.baseline_names`."""
    sites: dict[str, Link]
    """The metric's grid is [pairs, layers, positions], with a last axis of heads at a site that has them."""


class PatchedSite(Struct, frozen=True):
    """These figures sum up one site over the pairs. One pair gives no interval."""

    mean: Link
    low: Link | None
    high: Link | None


class PatchingResult(Record, tag="eve.patching.v1", frozen=True, kw_only=True):
    layers: list[int]
    positions: list[int | str]
    heads: list[int]
    baseline_names: tuple[str, str]
    pieces: list[Link]
    """There is one `PatchedPairs` for each of the protocol's `pairs`."""
    sites: dict[str, PatchedSite]


class EffectSize(Struct, frozen=True):
    """This sums up the metric's change from the baseline, over the inputs. One input gives only a mean."""

    changes: list[float]
    mean: float
    standard_deviation: float | None
    standard_error: float | None
    low: float | None
    high: float | None
    sign_test: float | None
    """This is the two-sided p-value, or None where nothing changed."""


class PointSummary(Struct, frozen=True):
    point: SweepPoint
    changed_outputs: int
    """This counts inputs whose generated tokens, or else whose likeliest next token, differ from the baseline's."""
    first_divergence_step: int | None
    peak_relative_l2: float | None
    effect: EffectSize | None


class SweepResult(Record, tag="eve.sweep.v1", frozen=True):
    points: list[PointSummary]


class ExperimentResult(Record, tag="eve.experiment-result.v1", frozen=True):
    """Its id is the run's semantic hash."""

    protocol: Link
    shards: list[Shard]
    """There is one shard for each of the protocol's `prompts`, unless the spec only patches."""
    patching: Link | None
    sweep: Link | None


class Unfused(Struct, frozen=True):
    fusion: Literal["activation epilogue"]
    layers: list[int]
    reason: str


class Route(Struct, frozen=True):
    """A route says how the run was computed, which is no part of its protocol or result."""

    mode: Mode
    unfused: list[Unfused]
    notes: list[str]


class ExperimentReceipt(Receipt, tag="eve.experiment-receipt.v1", frozen=True, kw_only=True):
    description: str
    route: Route
