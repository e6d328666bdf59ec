"""Reads a finished pipeline back: for `inspect`, `report`, `export` and `verify`."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from eve_runner import terminal
from eve_runner.graph.trace import Trace
from eve_runner.runs.checks import require
from eve_runner.runs.compare import compare_runs, verdicts
from eve_runner.runs.document import Block, Heading, Paragraph, ReportBody, ResultTable, visible
from eve_runner.runs.kind import json_spec
from eve_runner.runs.outcomes import Comparison, Export
from eve_runner.runs.pipeline.records import PROTOCOL, Pipeline, protocol_of, receipt_type
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.receipt import common_records, load_receipt
from eve_store import Check, Link, Reader, link_to, run_check, staged_directory


class PipelineInspection(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    protocol: str
    result: str
    receipt: str
    tables: list[ResultTable]

    def text(self) -> str:
        parts = []
        for table in (it for it in self.tables if it.shown):
            hidden = len(table.rows) - table.shown
            more = f"\nand {hidden:,} more rows, which --json lists" if hidden > 0 else ""
            parts.append(f"{visible(table.caption)}\n{table.text(table.shown)}{more}")
        ids = terminal.fields(name=self.name, protocol=self.protocol, result=self.result, receipt=self.receipt)
        return "\n\n".join([*parts, ids])


def inspect(pipeline: Pipeline, store: Reader, link: Link) -> PipelineInspection:
    receipt = load_receipt(store, link)
    return PipelineInspection(
        name=receipt.name,
        protocol=receipt.protocol.id,
        result=receipt.result.id,
        receipt=link.id,
        tables=list(pipeline.tables(store, receipt.result)),
    )


def compare(store: Reader, left: Link, right: Link) -> Comparison:
    return compare_runs(store, load_receipt(store, left), load_receipt(store, right))


def report(pipeline: Pipeline, store: Reader, link: Link, other: Link | None) -> ReportBody:
    description = json_spec(store, link)["run"]["description"]
    blocks: list[Block] = [Paragraph(description)] if description else []
    if other:
        first, second = (f"{load_receipt(store, it).name} ({it.id[:12]})" for it in (link, other))
        blocks += [Heading("Comparison"), verdicts(compare(store, link, other), (first, second))]
    blocks += [Heading("Results"), *pipeline.tables(store, load_receipt(store, link).result)]
    return ReportBody(f"A run of the kind “{pipeline.name}”", blocks)


def export(store: Reader, link: Link, directory: Path) -> Export:
    """Writes the records as they are stored, so that `sha256sum` gives their ids."""
    records = {f"{name}.json": it for name, it in common_records(store, link).items()}
    with staged_directory(directory) as staging:
        for name, record in records.items():
            (staging / name).write_bytes(store.read(record))
    return Export(directory=str(directory), files=sorted(records))


def check(pipeline: Pipeline, store: Reader, link: Link) -> Iterator[Check]:
    receipt = store.load(link, receipt_type(pipeline.receipt))

    def spec() -> str:
        recorded = msgspec.convert(json_spec(store, link), pipeline.spec)
        sources = store.load(receipt.provenance, Provenance).sources
        require((recorded.schema, recorded.run.name) == (pipeline.schema, receipt.name), "the spec is another run's")
        require(sources.keys() == pipeline.files(recorded).keys(), "the spec names other files than the run pins")
        protocol = protocol_of(recorded, {field: it.files[it.name] for field, it in sources.items()})
        require(link_to(protocol).id == receipt.protocol.id, "the spec and its pins give another protocol")
        return "the protocol follows from the spec and the pins of its files"

    def step_outputs() -> str:
        last = store.load(receipt.trace, Trace).steps[-1]
        require(last.output == receipt.result.id, f"the result is not the output of {last.name}")
        require(last.recipe.inputs.get(PROTOCOL) == receipt.protocol.id, f"{last.name} ran under another protocol")
        return f"the result is the output of {last.name}, under this protocol"

    yield run_check("spec", spec)
    yield run_check("step outputs", step_outputs)
    yield from pipeline.checks(store, receipt.result)
