"""Writes the report of a run, or of two."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from eve_runner import terminal
from eve_runner.graph.trace import Trace
from eve_runner.report import PAGE, PDF
from eve_runner.report.csv import render_sheet
from eve_runner.report.html import render_page
from eve_runner.report.identity import pins_section
from eve_runner.report.pdf import render_pdf
from eve_runner.report.steps import graph_section
from eve_runner.runs.document import Document, ResultTable, require_table_names, typeset
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.receipt import load_receipt
from eve_runner.runs.registry import kind_of_run
from eve_store import Link, Reader, staged_directory


class WrittenReport(msgspec.Struct, frozen=True, kw_only=True):
    html: Path
    pdf: Path
    pdf_sha256: str
    tables: list[Path]
    warnings: list[str]

    def text(self) -> str:
        tables = f"{len(self.tables)} in {self.tables[0].parent}" if self.tables else None
        written = terminal.fields(page=self.html, PDF=self.pdf, its_hash=self.pdf_sha256, tables=tables)
        return "\n".join([*(f"warning: {it}" for it in self.warnings), written])


def compose(store: Reader, link: Link, other: Link | None = None, **options: Any) -> Document:
    """`other` is a run of the same kind, to compare with."""
    kind = kind_of_run(store, link)
    body = kind.report(store, link, other, **kind.accept(**options))
    receipt = load_receipt(store, link)
    provenance, trace = store.load(receipt.provenance, Provenance), store.load(receipt.trace, Trace)
    ids = {"protocol": receipt.protocol.id, "result": receipt.result.id, "receipt": link.id} | body.ids
    blocks = [
        *body.blocks,
        *graph_section(trace, store.load(load_receipt(store, other).trace, Trace) if other else None),
        *pins_section(provenance, trace, ids, body.tokens),
    ]
    return Document(receipt.name, body.subtitle, provenance.finished, [it.id for it in (link, other) if it], blocks)


def sheets(document: Document) -> dict[str, bytes]:
    require_table_names(it.name for it in document.blocks if isinstance(it, ResultTable))
    return {f"tables/{it.name}.csv": render_sheet(it) for it in document.blocks if isinstance(it, ResultTable)}


def write_report(document: Document, directory: Path, csv: bool) -> WrittenReport:
    with staged_directory(directory) as staging:
        shown, tables = typeset(document), sheets(document) if csv else {}
        pdf = render_pdf(shown)
        for name, data in {PAGE: render_page(shown), PDF: pdf.data, **tables}.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_bytes(data)
    return WrittenReport(
        html=directory / PAGE,
        pdf=directory / PDF,
        pdf_sha256=hashlib.sha256(pdf.data).hexdigest(),
        tables=[directory / name for name in tables],
        warnings=pdf.warnings,
    )
