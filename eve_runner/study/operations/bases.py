"""Quantizing: one projection by itself, or a block at a time for a family that shares a budget or follows the drift."""

from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from eve_plugins import Array, Group, GroupQuantizer, PluginError, Statistic
from eve_plugins.contracts import STUDENT_STATISTICS
from eve_plugins.unpinned import watched
from eve_runner.eeb1.envelope import Piece, decode, overhead
from eve_runner.engine.projection import EMBEDDINGS, Projection, Replacement
from eve_runner.graph.step import Job
from eve_runner.study.operations import drift
from eve_runner.study.operations.batches import window_tokens
from eve_runner.study.operations.envelopes import frame_header, put_frame, read_piece
from eve_runner.study.operations.statistics import statistics_for
from eve_runner.study.records.stored import Fitted, Frame, Surveys
from eve_runner.study.steps.parameters import BlockFitParameters, FamilyParameters, QuantizeParameters
from eve_store import Link


def quantize(job: Job, parameters: QuantizeParameters) -> Frame:
    method, projection = parameters.method, Projection.parse(parameters.projection)
    family, options = method.load("quantizer")
    weight, statistics = _weight(job, projection), statistics_for(job, method.wants("quantizer"), projection)
    with watched(family, options):
        frame = family.encode(weight, statistics, options)
    return put_frame(job, "quantizer", method, projection, frame)


def survey(job: Job, parameters: FamilyParameters) -> Surveys:
    family, options = parameters.method.load("quantizer")
    arrays, wanted = {}, parameters.method.wants("quantizer")
    for projection in map(Projection.parse, parameters.projections):
        weight, statistics = _weight(job, projection), statistics_for(job, wanted, projection)
        with watched(family, options):
            summary = family.survey(weight, statistics, options)
        arrays[str(projection)] = job.tx.put_array(np.asarray(summary)).as_private()
    return Surveys(arrays, None)


def gather(job: Job, parameters: FamilyParameters) -> Surveys:
    """Joins every block's surveys in one record, with the frame of tables that the family makes of them."""
    family, options = parameters.method.load("quantizer")
    arrays = {name: link for role in job.inputs for name, link in job.load(role, Surveys).arrays.items()}
    surveys = [job.store.read_array(arrays[name]) for name in parameters.projections]
    with watched(family, options):
        tables = family.tables(surveys, options)
    frame = put_frame(job, "tables", parameters.method, Projection.parse(parameters.projections[0]), tables)
    return Surveys(arrays, job.tx.put_record(frame) if tables else None)


def fit(job: Job, parameters: BlockFitParameters) -> Fitted:
    """Encodes one block, or the embeddings or the head, after all that comes before it."""
    fitter = _Fitter(job, parameters)
    projections = [it for it in fitter.targets if it.part == parameters.part]
    if not STUDENT_STATISTICS.intersection(fitter.wanted):
        for projection in projections:
            fitter.encode(projection, {})
    elif projections[0].is_table:
        (table,) = projections
        moment = statistics_for(job, ["second_moment"], table)["second_moment"]
        fitter.encode(table, {"student_moment": moment, "cross_moment": np.zeros_like(_weight(job, table))})
    else:
        # The streams stay with the model for the next block's step, which can also make them again from the frames.
        streams = job.model.keep("streams", fitter.history, lambda: fitter.replay(projections[0].block))
        while streams.block < projections[0].block:
            streams = drift.advance(job.model, streams, [])
        streams = drift.fit_block(job.model, streams, projections, fitter.replace)
        job.model.keep("streams", fitter.history, lambda: streams)
    return Fitted([fitter.frames[name] for name in parameters.projections if name in fitter.frames], fitter.tables)


class _Fitter:
    """Encodes projections one after another, and keeps account of the bytes."""

    def __init__(self, job: Job, parameters: BlockFitParameters) -> None:
        self._job, self._parameters = job, parameters
        self._family, self._options = parameters.method.load("quantizer")
        self.wanted = parameters.method.wants("quantizer")
        self.targets = [Projection.parse(name) for name in parameters.projections]
        surveyed = job.load("surveys", Surveys) if "surveys" in job.inputs else Surveys({}, None)
        self._surveys = {name: job.store.read_array(link) for name, link in surveyed.arrays.items()}
        self.tables = surveyed.tables
        self._shared = [read_piece(job, self.tables)] if self.tables else []
        earlier = job.load("previous", Fitted).frames if "previous" in job.inputs else []
        self.frames: dict[str, Link] = dict(zip(parameters.projections, earlier, strict=False))
        self._headers = {name: job.store.load(link, Frame).header for name, link in self.frames.items()}

    @property
    def history(self) -> tuple[object, ...]:
        """All that the streams depend on."""
        return (self._job.inputs["window"].id, self._parameters.contexts, self.tables, *self.frames.values())

    def replay(self, block: int) -> drift.Streams:
        job, done = self._job, [it for it in self.targets if str(it) in self.frames]
        tokens = window_tokens(job)[: self._parameters.contexts]
        streams = drift.start(job.model, tokens, self._decoded(it for it in done if it == EMBEDDINGS))
        for earlier in range(block):
            streams = drift.advance(job.model, streams, self._decoded(it for it in done if it.block == earlier))
        return streams

    def encode(self, projection: Projection, student: Mapping[Statistic, Array]) -> Piece:
        job, family, name = self._job, self._family, str(projection)
        given = (_weight(job, projection), statistics_for(job, self.wanted, projection, student), self._options)
        group, left = [], None
        if isinstance(family, GroupQuantizer):
            later = [it for it in self._parameters.projections if it not in self.frames and it != name]
            tables, left = b"".join(piece.data for piece in self._shared), self._bytes_left()
            group = [Group(tables, [self._surveys[it] for it in (name, *later)], left)]
        with watched(family, self._options):
            data = family.encode(*given, *group)
        frame = put_frame(job, "quantizer", self._parameters.method, projection, data)
        if left is not None and len(data) > left:
            raise PluginError(f"the quantizer {family.name!r} went {len(data) - left} bytes over its budget at {name}")
        self.frames[name], self._headers[name] = job.tx.put_record(frame), frame.header
        return Piece(frame.header, data)

    def replace(self, projection: Projection, student: Mapping[Statistic, Array]) -> Replacement:
        """The student goes on with what the frame decodes to, as the scores will."""
        return next(decode([*self._shared, self.encode(projection, student)]))

    def _decoded(self, projections: Iterable[Projection]) -> list[Replacement]:
        return list(decode([*self._shared, *(read_piece(self._job, self.frames[str(it)]) for it in projections)]))

    def _bytes_left(self) -> int | None:
        budget, method = self._parameters.budget, self._parameters.method
        if budget is None:
            return None
        done = [*(piece.header for piece in self._shared), *self._headers.values()]
        coming = [it for it in self.targets if str(it) not in self.frames]
        # No length will have more digits than the budget.
        unknown = [replace(frame_header(self._job, "quantizer", method, it, b""), length=budget) for it in coming]
        return budget - overhead([*done, *unknown]) - sum(header.length for header in done)


def _weight(job: Job, projection: Projection) -> Array:
    return job.model.weight(projection).cpu().numpy()
