"""Storing frames, and joining them into envelopes."""

from typing import Literal

from blake3 import blake3

from eve_plugins import PluginError
from eve_runner.engine.projection import Projection
from eve_runner.graph.step import Job
from eve_runner.study.candidates import pieces
from eve_runner.study.envelope import EnvelopeHeader, FrameHeader, Piece, States, read_envelope, write_envelope
from eve_runner.study.parameters import Hashing, Parameters
from eve_runner.study.protocol import Method
from eve_runner.study.records import Checkpoint, Envelope, Frame
from eve_store import Link, link_to


def put_frame(
    job: Job, kind: Literal["quantizer", "repair"], method: Method, projection: Projection, data: bytes
) -> Frame:
    if not isinstance(data, bytes):
        raise PluginError(f"the {kind} {method.family!r} encoded to {type(data).__name__}, not to bytes")
    header = FrameHeader(
        projection=str(projection),
        kind=kind,
        family=method.family,
        wire_version=method.wire_version,
        shape=job.workspace.pinned.pin.dimensions.shape(projection.name),
        length=len(data),
        blake3=blake3(data).hexdigest(),
    )
    return Frame(header, job.tx.put_bytes(data).as_private())


def bare(job: Job, parameters: Hashing) -> Envelope:
    return _put_envelope(job, [_piece(job, job.inputs[name]) for name in parameters.projections])


def repaired(job: Job, _: Parameters) -> Envelope:
    repairs = [_piece(job, link) for link in job.load("checkpoint", Checkpoint).frames]
    joined = []
    for base in pieces(job.store, job.inputs["envelope"]):
        joined += [base, *(it for it in repairs if it.header.projection == base.header.projection)]
    return _put_envelope(job, joined)


def _piece(job: Job, link: Link) -> Piece:
    frame = job.store.load(link, Frame)
    return Piece(frame.header, job.store.read_bytes(frame.data))


def _put_envelope(job: Job, parts: list[Piece]) -> Envelope:
    header = EnvelopeHeader(link_to(job.workspace.pinned.pin).id, [part.header for part in parts])
    data = write_envelope(header, [part.data for part in parts])
    link = job.tx.put_bytes(data, header.offsets).as_private()
    return Envelope(header=header, size=len(data), data=link, state=States().of(read_envelope(data)[1]))
