"""What a study stores. Losses are kept context by context, so that every mean can be taken again."""

from typing import Any, Literal

import msgspec

from eve_runner.eeb1.envelope import EnvelopeHeader, FrameHeader
from eve_runner.runs.receipt import Receipt
from eve_runner.study.spec.tables import ExecutionTable
from eve_store import Link, Record


class StoredSpec(Record, tag="eve.study-spec.v1", frozen=True):
    table: dict[str, Any]


class Commitment(Record, tag="eve.study-commitment.v1", frozen=True, kw_only=True):
    """What a replication binds itself to when it starts. Only a `Move` changes its code or its environment."""

    protocol: Link
    execution: ExecutionTable
    code: dict[str, str]
    environment: dict[str, Any]
    source: dict[str, Link] | msgspec.UnsetType = msgspec.UNSET
    """By code id, so that it outlasts an upgrade. Older records lack it."""


class Window(Record, tag="eve.window.v1", frozen=True, kw_only=True):
    tokens: Link
    """int64 [contexts, context]. Private unless sampled."""
    sha256: str
    fingerprints: list[str]


class Inputs(Record, tag="eve.study-inputs.v1", frozen=True):
    """A study's windows, by id. `texts` holds the SHA-256 of the text that each window was cut from, if any."""

    windows: dict[str, Link]
    texts: dict[str, str]


class Weights(Record, tag="eve.study-weights.v1", frozen=True, kw_only=True):
    sha256: dict[str, str]
    """Of each original target projection."""
    parameters: int
    """Of the whole model, tied ones counted once."""
    other_bytes: int
    """What everything but the targets takes: 16 bits a value for a tensor that is exact in them, otherwise 32."""


class Targets(Record, tag="eve.teacher-targets.v1", frozen=True, kw_only=True):
    """The teacher's predictions on calibration data."""

    ids: Link
    """int64 [contexts, context, top]"""
    categories: Link
    """FP32 [contexts, context, top + 1]: the logits of those ids, then the logsumexp of the others."""


class Teacher(Record, tag="eve.study-teacher.v1", frozen=True, kw_only=True):
    targets: Link
    weights: Link
    statistics: dict[str, str]
    """The output of each step that collected some. They are bulky, so only the memo holds them."""


class BlockStatistics(Record, tag="eve.block-statistics.v1", frozen=True):
    """A block's statistics, by projection and then by name."""

    arrays: dict[str, dict[str, Link]]


class Frame(Record, tag="eve.frame.v1", frozen=True):
    header: FrameHeader
    data: Link


class Surveys(Record, tag="eve.surveys.v1", frozen=True):
    """A group quantizer's summary of each projection, and the frame of tables that it made of them, if any."""

    arrays: dict[str, Link]
    tables: Link | None


class Fitted(Record, tag="eve.fitted.v1", frozen=True):
    """The frames of a base that is fitted block by block, as far as it has come."""

    frames: list[Link]
    tables: Link | None


class Checkpoint(Record, tag="eve.checkpoint.v1", frozen=True, kw_only=True):
    """A repair after some epochs."""

    frames: list[Link]
    arrays: dict[str, Link]
    """`projection/parameter/part`: all that the next epoch needs, the optimizer's state included."""
    updates: int


class Envelope(Record, tag="eve.envelope.v1", frozen=True, kw_only=True):
    """The public description of an EEB1 file, whose bytes are private."""

    header: EnvelopeHeader
    size: int
    data: Link
    state: str
    """Equal for envelopes that install identical weights and biases."""


class Built(Record, tag="eve.study-built.v1", frozen=True):
    """The envelopes and checkpoints that a stage built, by candidate."""

    envelopes: dict[str, Link]
    checkpoints: dict[str, Link]


class Losses(Record, tag="eve.losses.v1", frozen=True, kw_only=True):
    """Mean nats for each context. Calibration has the KL over the teacher's categories, and no NLL."""

    kl: list[float]
    nll: list[float]


class FreshTeacher(Record, tag="eve.fresh-teacher.v1", frozen=True):
    """The teacher on a fresh window: its losses, and for each batch what a head takes a divergence from."""

    losses: Link
    batches: list[list[Link]]


class Candidate(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    base: str
    repair: str | None
    epoch: int | None
    envelope: Link
    bytes: int
    alias_of: str | None
    losses: Link
    train_kl: float
    development_kl: float
    admitted: bool


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """A role's outcome. None stands where nothing fits under the cap."""

    role: str
    cap: int
    winner: str | None
    best_of_base: dict[str, str | None]


class Catalog(Record, tag="eve.catalog.v1", frozen=True):
    candidates: list[Candidate]
    choices: list[Choice]

    @property
    def by_name(self) -> dict[str, Candidate]:
        return {candidate.name: candidate for candidate in self.candidates}

    @property
    def roles(self) -> dict[str, str | None]:
        return {choice.role: choice.winner for choice in self.choices}


class Measured(Record, tag="eve.audit-measurements.v1", frozen=True):
    """One step's part of an audit: by check, then by subject."""

    errors: dict[str, dict[str, list[float]]]


class RecordedFinding(msgspec.Struct, frozen=True):
    check: str
    subject: str
    measured: float
    allowed: float

    @property
    def passed(self) -> bool:
        return self.measured <= self.allowed


class Audit(Record, tag="eve.study-audit.v1", frozen=True):
    findings: list[RecordedFinding]


class Move(Record, tag="eve.study-move.v1", frozen=True):
    """The evidence of a journal entry that resumes a replication under other code or on other hardware."""

    commitment: Link
    findings: list[RecordedFinding]
    """They show that what the finished stages recorded holds under the new commitment too."""


class Freeze(Record, tag="eve.freeze.v1", frozen=True, kw_only=True):
    """The announcement of an evaluation. The protocol pins the model's configuration."""

    protocol: Link
    catalog: Link
    roles: dict[str, str | None]
    bytes: dict[str, int]
    tokens: dict[str, str]
    code: dict[str, str]
    threads: dict[str, int]


class Exposure(Record, tag="eve.exposure.v1", frozen=True, kw_only=True):
    """What starts an evaluation: the tokens that it is about to see, and who in the store saw any of them before."""

    freeze: Link
    inputs: Link
    seen_by: dict[str, list[str]]
    """By window id, the id of the journal entry that started each evaluation. Older records have `name/replication`."""


class WindowLosses(msgspec.Struct, frozen=True):
    teacher: Link
    candidates: dict[str, Link]


class Evaluation(Record, tag="eve.evaluation.v1", frozen=True):
    windows: dict[str, WindowLosses]


class StudyResult(Record, tag="eve.study-result.v1", frozen=True, kw_only=True):
    protocol: Link
    windows: dict[str, Link]
    teacher: Link
    catalog: Link
    audit: Link
    evaluation: Link


class StudyReceipt(Receipt, tag="eve.study-receipt.v1", frozen=True, kw_only=True):
    replication: str
    label: Literal["original", "retry", "reproduction"]
    freeze: Link
    journal: Link
    """The evaluation's result, which links back through every earlier entry."""
    attempts: list[Link]
    """The last journal entry of each replication that began before this one."""
    reproduces: str | None
    """The id of the receipt that a reproduction ran again."""
