"""Storing frames, and joining them into envelopes."""

from blake3 import blake3

from eve_plugins import PluginError
from eve_runner.eeb1.envelope import (
    EnvelopeHeader,
    FrameHeader,
    FrameKind,
    Piece,
    States,
    read_envelope,
    write_envelope,
)
from eve_runner.engine.projection import Projection
from eve_runner.graph.step import Job
from eve_runner.study.records.candidates import pieces
from eve_runner.study.records.protocol import Method
from eve_runner.study.records.stored import Checkpoint, Envelope, Fitted, Frame
from eve_runner.study.steps.parameters import Parameters, ProjectionParameters
from eve_store import Link, link_to


def put_frame(job: Job, kind: FrameKind, method: Method, projection: Projection, data: bytes) -> Frame:
    return Frame(frame_header(job, kind, method, projection, data), job.tx.put_bytes(data).as_private())


def frame_header(job: Job, kind: FrameKind, method: Method, projection: Projection, data: bytes) -> FrameHeader:
    if not isinstance(data, bytes):
        raise PluginError(f"the {kind} {method.family!r} encoded to {type(data).__name__}, not to bytes")
    return FrameHeader(
        projection=str(projection),
        kind=kind,
        family=method.family,
        wire_version=method.wire_version,
        shape=job.workspace.pinned.pin.dimensions.shape(projection.name),
        length=len(data),
        blake3=blake3(data).hexdigest(),
    )


def bare(job: Job, parameters: ProjectionParameters) -> Envelope:
    return _put_envelope(job, [read_piece(job, job.inputs[name]) for name in parameters.projections])


def fitted(job: Job, _: Parameters) -> Envelope:
    last = job.load("fitted", Fitted)
    return _put_envelope(job, [read_piece(job, link) for link in (last.tables, *last.frames) if link])


def repaired(job: Job, _: Parameters) -> Envelope:
    """A repair's frame follows its projection's. A retuning's takes its place."""
    made = [read_piece(job, link) for link in job.load("checkpoint", Checkpoint).frames]
    repairs, joined = {piece.header.projection: piece for piece in made}, []
    for base in pieces(job.store, job.inputs["envelope"]):
        repair = repairs.get(base.header.projection) if base.header.kind == "quantizer" else None
        joined += [base] if repair is None else [base, repair] if repair.header.kind == "repair" else [repair]
    return _put_envelope(job, joined)


def read_piece(job: Job, link: Link) -> Piece:
    frame = job.store.load(link, Frame)
    return Piece(frame.header, job.store.read_bytes(frame.data))


def _put_envelope(job: Job, parts: list[Piece]) -> Envelope:
    header = EnvelopeHeader(link_to(job.workspace.pinned.pin).id, [part.header for part in parts])
    data = write_envelope(header, [part.data for part in parts])
    link = job.tx.put_bytes(data, header.offsets).as_private()
    return Envelope(header=header, size=len(data), data=link, state=States().of(read_envelope(data)[1]))
