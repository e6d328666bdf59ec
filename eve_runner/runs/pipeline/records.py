"""What a plugin says of a pipeline, and the spec, protocol and receipt that follow from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from eve_runner.inputs.pins import FilePin
from eve_runner.runs.receipt import Receipt
from eve_runner.spec.reading import set_field
from eve_runner.spec.tables import Header, Table
from eve_store import Record

if TYPE_CHECKING:
    from eve_runner.graph.step import Step
    from eve_runner.runs.document import ResultTable
    from eve_store import Check, Link, Reader

PROTOCOL = "protocol"  # the role of the protocol among the inputs of the last step


class PipelineSpec(Table, frozen=True, kw_only=True):
    """The base of a pipeline's spec. A subclass adds its own keys and tables."""

    schema: str
    run: Header


class Pipeline(msgspec.Struct, frozen=True, kw_only=True):
    """All that a plugin says of a kind of run that needs no model."""

    name: str
    schema: str
    receipt: str
    """The tag of its receipts, of the form `NAME-receipt.vN`."""
    spec: type[PipelineSpec]
    files: Callable[[Any], Mapping[str, str]] = lambda spec: {}
    """Gives the spec's paths, by the field that holds each. Those files are pinned, and stay private."""
    steps: Callable[[Any, Mapping[str, Link]], Step]
    """Takes the spec and the files' content by field. Gives the last step, whose output is the run's result."""
    tables: Callable[[Reader, Link], Sequence[ResultTable]]
    """Takes a result. Its tables are what `inspect` prints, and what the report and the CSV files hold."""
    checks: Callable[[Reader, Link], Iterable[Check]] = lambda store, result: ()
    """Takes a result. Gives the checks that `verify` makes besides those of every pipeline."""


class PipelineProtocol(Record, tag="eve.pipeline-protocol.v1", frozen=True, kw_only=True):
    seed: int
    settings: dict[str, Any]
    """The spec without its header, and with null for each path."""
    files: dict[str, FilePin]


def protocol_of(spec: PipelineSpec, files: Mapping[str, FilePin]) -> PipelineProtocol:
    settings = spec_table(spec, dict.fromkeys(files))
    del settings["run"]
    return PipelineProtocol(seed=spec.run.seed, settings=settings, files=dict(files))


def spec_table(spec: PipelineSpec, paths: Mapping[str, str | None]) -> dict[str, Any]:
    """Gives the spec as plain values, with these in the place of its paths."""
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(spec))
    for field, path in paths.items():
        set_field(table, field, path)
    return table


@cache
def receipt_type(tag: str) -> Any:
    return msgspec.defstruct("PipelineReceipt", [], bases=(Receipt,), tag=tag, frozen=True, kw_only=True)
