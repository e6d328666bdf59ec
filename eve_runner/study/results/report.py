"""What a study's report says."""

import json
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from eve_runner.report.identity import model_name
from eve_runner.runs.compare import verdicts
from eve_runner.runs.document import Block, Cell, Figure, Heading, Paragraph, Points, ReportBody, ResultTable, counted
from eve_runner.runs.provenance import Provenance
from eve_runner.study.records.history import history
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Audit, Freeze, StoredSpec, StudyReceipt, StudyResult
from eve_runner.study.results import charts
from eve_runner.study.results.comparison import compare_studies
from eve_runner.study.results.summary import CONFIDENCE, StudySummary, summarize
from eve_store import JournalEntry, Link, Reader

LABELS = {
    "original": "This is the first replication of the study in its store.",
    "retry": "It began after earlier attempts and may reuse their fits, so it is no independent replication.",
    "reproduction": "It computed everything anew, which tests the published figures and adds no untouched evidence.",
}


def study_report(store: Reader, link: Link, other: Link | None, against: str | None) -> ReportBody:
    receipt, summary = store.load(link, StudyReceipt), summarize(store, link, against, name_others=False)
    protocol = store.load(receipt.protocol, StudyProtocol)
    provenance = store.load(receipt.provenance, Provenance)
    description = store.load(receipt.spec, StoredSpec).table["study"]["description"]
    blocks = [
        *([Paragraph(description)] if description else []),
        *(_comparison(store, link, other) if other else []),
        *_findings(summary, protocol),
        *_limits(summary, protocol),
        *_training(summary),
        *_intervals(summary),
        *_catalog(summary, protocol),
        *_journal(store, receipt),
    ]
    subtitle = f"Quantization study of {model_name(provenance)}, replication “{receipt.replication}”"
    return ReportBody(subtitle, blocks, {"freeze": receipt.freeze.id}, store.load(receipt.freeze, Freeze).tokens)


def _findings(summary: StudySummary, protocol: StudyProtocol) -> Iterator[Block]:
    yield Heading("Rate against loss")
    distinct = counted(sum(row.alias_of is None for row in summary.candidates), "distinct candidate")
    roles = " A dashed line is a role's cap, and a ring its winner." if summary.choices else ""
    caption = (
        f"{distinct}. Lower and further left is better.{roles} Development KL is over the teacher's top "
        f"{protocol.top} tokens and a tail; fresh KL is over the whole vocabulary."
    )
    yield Figure("rate-against-loss", caption, charts.rate_against_loss(summary))
    caption = (
        "A role goes to the lowest development KL within its cap in bytes. Bits are per weight, and losses in nats. "
        f"On the window “{summary.windows[0].id}” the teacher's NLL is {summary.teacher.fresh_nll:.4f}."
    )
    if summary.choices:
        yield summary.roles_table(caption)


def _limits(summary: StudySummary, protocol: StudyProtocol) -> Iterator[Block]:
    layers, share = protocol.model.dimensions.layers, summary.target_weights / summary.parameters
    row = next(row for row in summary.candidates if row.name == summary.against)
    rates = f"{row.name} takes {row.bits_per_weight:.2f} bits a target weight, and {row.model_bits_per_weight:.2f}"
    if len(protocol.blocks) < layers or share < 0.95:
        scope = (
            "A block rate, not the model's." if len(protocol.blocks) < layers else "Not the whole model's rate.",
            f"The targets lie in {len(protocol.blocks)} of {counted(layers, 'block')} and hold "
            f"{summary.target_weights:,} of {summary.parameters:,} parameters ({share:.1%}). {rates} over the model.",
        )
    else:
        scope = ("The whole model.", f"The targets hold {share:.1%} of its parameters. {rates} over the model.")
    items = [scope]
    for window, terms in zip(summary.windows, protocol.fresh, strict=True):
        size = f"“{window.id}” has {window.tokens:,} tokens in {counted(terms.contexts, 'context')}"
        size += ", sampled from the model itself." if terms.sha256 is None else "."
        if window.seen_before:
            evaluated = f"It was evaluated by {counted(window.seen_count, 'earlier run')} in the same store"
            who = evaluated if window.seen_count else "The spec declares it seen"
            items.append(("Seen before.", f"{size} {who}, so its scores are a replication, not untouched evidence."))
        else:
            untouched = "It took no part in fitting or selection. Of evaluations elsewhere, a store can know nothing."
            items.append(("No earlier evaluation in this store.", f"{size} {untouched}"))
    if summary.development_in_sample:
        items.append(("Development KL is in-sample.", "The bases were fitted on the development contexts too."))
    earlier = f" Earlier attempts: {', '.join(summary.attempts)}." if summary.attempts else ""
    items.append((f"{summary.label.capitalize()}.", LABELS[summary.label] + earlier))
    if summary.moves:
        kept = "The stages before were not run again, and what they had recorded held there too."
        items.append(("Moved.", f"It moved {'; '.join(summary.moves)}. {kept}"))
    items.append(("Size and loss only.", "Scores come from the decoded weights, and say nothing of speed."))
    yield Heading("Limits of the claim")
    yield Points(items)


def _training(summary: StudySummary) -> Iterator[Block]:
    if any(row.repair for row in summary.candidates):
        yield Heading("Training")
        caption = "Each repair's checkpoints, scored as decoded from their envelopes."
        if not all(row.admitted for row in summary.candidates):
            caption += " A hollow marker's train KL exceeds its own epoch zero's, which keeps it out of every role."
        yield Figure("training", caption, charts.training_curves(summary))


def _intervals(summary: StudySummary) -> Iterator[Block]:
    named = {summary.against, *(it for choice in summary.choices for it in choice.best_of_base.values())}
    leading = [row for row in summary.candidates if row.repair is None or row.name in named]
    leading = sorted(leading, key=lambda row: row.bytes)[:40]
    yield Heading("Intervals")
    for window in summary.windows:
        bars = window.no_interval or (
            f"Bars are {CONFIDENCE:.0%} paired bootstrap intervals over contexts: they cover the choice of text, and "
            "not of seed or calibration data."
        )
        caption = (
            f"Loss on “{window.id}” less that of {summary.against}, for the bare bases and each base's best under each "
            f"cap, smallest first. {bars}"
        )
        yield Figure(f"intervals-{window.id}", caption, charts.intervals(summary, leading, window.id))
    gaps = [
        (row.name, id, measure, value, summary.against, gap.mean, gap.low, gap.high)
        for row in summary.candidates
        for id, score in row.fresh.items()
        for measure, value, gap in (("KL", score.kl, score.kl_difference), ("NLL", score.nll, score.nll_difference))
    ]
    header = ("candidate", "window", "loss", "mean", "against", "difference", "low", "high")
    yield ResultTable("intervals", "Every candidate on every window.", header, gaps, shown=0)


def _catalog(summary: StudySummary, protocol: StudyProtocol) -> Iterator[Block]:
    yield Heading("Catalog")
    yield summary.catalog_table()
    methods = [(it.id, "base", it.method, it.method.options) for it in protocol.bases]
    for repair in protocol.repairs:
        training = {key: getattr(repair, key) for key in ("projection", "epochs", "learning_rate", "batch_contexts")}
        methods.append((repair.id, "repair", repair.method, repair.method.options | training))
    rows = [
        (
            id,
            use,
            it.family,
            it.wire_version,
            ", ".join(f"{key}={json.dumps(value)}" for key, value in options.items()),
        )
        for id, use, it, options in methods
    ]
    yield ResultTable(
        "methods", "The methods, with every option as it was used.", ("id", "use", "family", "wire", "options"), rows
    )


def _journal(store: Reader, receipt: StudyReceipt) -> Iterator[Block]:
    rows: list[tuple[Cell, ...]] = []
    for last in (store.load(link, JournalEntry) for link in receipt.attempts):
        state = "an earlier attempt ended here" if last.event == "result" else "an earlier attempt broke off here"
        rows.append((last.replication, last.stage, _time(last), None, state))
    entries = history(store, receipt.journal)
    for stage in dict.fromkeys(entry.stage for entry in entries):
        start, *resumptions, end = (entry for entry in entries if entry.stage == stage)
        seconds = (datetime.fromisoformat(end.time) - datetime.fromisoformat(start.time)).total_seconds()
        resumed = "".join(f"resumed {_time(entry)}, " for entry in resumptions)
        rows.append((start.replication, stage, _time(start), round(seconds), f"{resumed}finished"))
    findings = store.load(store.load(receipt.result, StudyResult).audit, Audit).findings
    caption = (
        "Each stage was claimed before its work began. "
        f"The audit passed {sum(it.passed for it in findings)} of its {len(findings)} checks before the freeze."
    )
    yield Heading("Journal")
    yield ResultTable("journal", caption, ("replication", "stage", "time (UTC)", "seconds", "outcome"), rows)
    audited = [(it.subject, it.check, it.measured, it.allowed, it.passed) for it in findings]
    yield ResultTable("audit", "The audit.", ("subject", "check", "off by", "allowed", "passed"), audited, shown=0)


def _time(entry: JournalEntry) -> str:
    return f"{datetime.fromisoformat(entry.time):%Y-%m-%d %H:%M:%S}"


def _comparison(store: Reader, link: Link, other: Link) -> Iterator[Block]:
    comparison = compare_studies(store, link, other)
    first, second = (f"{it.name}/{it.replication}" for it in (store.load(at, StudyReceipt) for at in (link, other)))
    yield Heading("Comparison")
    yield verdicts(comparison, (first, second))
    if not comparison.same_data:
        yield Points([("Not comparable.", "The runs differ in their model or data, and so do their losses.")])
    if comparison.roles:
        yield comparison.roles_table()
    table = comparison.candidates_table()
    table = table.only(*(it for it in table.header if not it.startswith("fresh NLL")))
    if differing := [row for row in table.rows if row[1::2] != row[2::2]]:
        caption = f"The {len(differing)} of {counted(len(table.rows), 'candidate')} whose figures differ."
        yield replace(table, caption=caption, rows=differing)
