"""What an experiment's report says. A private capture's values are never drawn, since a report gets published."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from msgspec.structs import replace

from eve_runner.errors import EveError
from eve_runner.experiment.records.recorded import Answer, RecordedExperiment
from eve_runner.experiment.records.sites import listed
from eve_runner.experiment.records.stored import Prompt
from eve_runner.experiment.results import report_analyses
from eve_runner.experiment.results.comparison import ExperimentComparison, compare_experiments, divergence_table
from eve_runner.experiment.results.inspection import ranges
from eve_runner.experiment.results.report_prompts import passage, selected_text
from eve_runner.report.charts.axes import Chart, Series, line_charts
from eve_runner.report.identity import model_name
from eve_runner.runs.compare import verdicts
from eve_runner.runs.document import Block, Cell, Figure, Heading, Paragraph, ReportBody, ResultTable, counted
from eve_runner.runs.provenance import Provenance
from eve_store import Link, Reader

SHOWN = 8  # inputs, and lines in a chart


def experiment_report(store: Reader, link: Link, other: Link | None) -> ReportBody:
    run, second = RecordedExperiment(store, link), RecordedExperiment(store, other) if other else None
    receipt = run.receipt
    if not all(store.has(it.receipt.result) for it in (run, second) if it):
        raise EveError("the experiment is private as a whole and its records are not in this store")
    provenance = store.load(receipt.provenance, Provenance)
    answers = list(run.answers())
    blocks = [
        *([Paragraph(receipt.description)] if receipt.description else []),
        *(_comparison(store, run, second) if second else []),
        *_prompts(run, answers),
        *report_analyses.patching_section(run),
        *report_analyses.sweep_section(run),
        *report_analyses.lens_section(run, answers),
        *_captures(run, answers),
    ]
    candidate = f", with the candidate {run.protocol.candidate.name}" if run.protocol.candidate else ""
    subtitle = f"Activation experiment on {model_name(provenance)}{candidate}"
    return ReportBody(subtitle, blocks)


def _prompts(run: RecordedExperiment, answers: list[Answer]) -> Iterator[Block]:
    generated, sweep = {it.prompt.id: it.text for it in answers[:SHOWN]}, run.protocol.sweep
    edits = {it.id: it for it in run.protocol.interventions}
    moved = {id for id, hook in edits.items() if sweep and sweep.moves(hook)}
    prompts = [_as_swept(it, moved, sweep.positions) if sweep and sweep.positions else it for it in run.prompts()]
    notes = [f"The first {SHOWN} of {len(prompts):,} inputs."] if len(prompts) > SHOWN else []
    notes += ["Tokens that were read are blue."] if run.protocol.captures or run.protocol.lens else []
    notes += ["Those that an intervention edited are orange."] if edits else []
    notes += ["What the model generated is underlined."] if any(generated.values()) else []
    notes += ["Here the outputs are those of the sweep's baseline, which has no intervention."] if run.sweep else []
    yield Heading("Prompts")
    if notes:
        yield Paragraph(" ".join(notes))
    yield from (passage(prompt, edits, generated.get(prompt.id, "")) for prompt in prompts[:SHOWN])
    texts = [(it.id, it.tokens.text, len(it.tokens.ids)) for it in prompts]
    yield ResultTable("prompts", "Every input.", ("input", "text", "tokens"), texts, shown=0)
    hooks = {it.id: it for it in run.protocol.captures} | edits
    selected: list[tuple[Cell, ...]] = []
    for prompt in prompts:
        for id, selection in prompt.selections.items():
            if hook := hooks.get(id):
                action = edits[id].operation["kind"] if id in edits else "capture"
                layers = ranges(hook.layers) if isinstance(hook.layers, list) else str(hook.layers)
                positions, tokens = ranges(selection.positions), selected_text(prompt, selection.positions)
                if sweep and sweep.layers and id in moved:
                    layers = f"{ranges(listed(sweep.layers))} in turn"
                if sweep and sweep.positions and id in moved:
                    positions, tokens = f"{positions} in turn", "(swept)"
                selected.append((prompt.id, id, str(action), hook.site, layers, positions, tokens))
    if selected:
        header = ("input", "hook", "action", "site", "layers", "positions", "tokens")
        yield ResultTable("selections", "What each capture and intervention chose.", header, selected, ["tokens"], 24)
    outputs = [
        (it.prompt.id, it.text, it.texts.token(it.output.final_top1.token_id), it.output.final_top1.logit)
        for it in answers
    ]
    if outputs:
        columns = ("input", "generated", "final top token", "its logit")
        when = "of the sweep's baseline, without any intervention" if run.sweep else "after any intervention"
        yield ResultTable("outputs", f"The outputs {when}.", columns, outputs, columns[1:3], SHOWN)


def _as_swept(prompt: Prompt, moved: Collection[str], positions: list[int]) -> Prompt:
    """Marks the tokens that a sweep edits, in place of those that its interventions were written with."""
    swept = {id: replace(it, positions=sorted(set(positions))) for id, it in prompt.selections.items() if id in moved}
    return replace(prompt, selections=prompt.selections | swept)


def _captures(run: RecordedExperiment, answers: list[Answer]) -> Iterator[Block]:
    import numpy as np

    layered = ((it.prompt.id, each) for it in answers for each in it.output.captures if len(each.layers) > 1)
    series = []
    for input, capture in islice(((id, it) for id, it in layered if not (it.tensor and it.tensor.private)), SHOWN):
        if capture.tensor:
            rows = (run.store.read_array(capture.tensor, at).astype(float) for at in range(len(capture.layers)))
            norms = [float(np.sqrt(np.square(it[np.isfinite(it)]).sum())) for it in rows]
        else:
            norms = [it.l2_norm for it in capture.summaries]
        series.append(Series(f"{capture.id}, {input}", list(zip(capture.layers, norms, strict=True))))
    if series:
        yield Heading("Captures")
        caption = f"The L2 norm of what was captured at each layer, for up to {SHOWN} public captures."
        caption += " They are those of the sweep's baseline." if run.sweep else ""
        yield Figure("captures", caption, line_charts([Chart("Size by layer", "layer", "L2 norm", series)]))


def _comparison(store: Reader, first: RecordedExperiment, second: RecordedExperiment) -> Iterator[Block]:
    comparison = compare_experiments(store, first.receipt_link, second.receipt_link)
    ours, theirs = (f"{it.receipt.name} ({it.receipt_link.id[:12]})" for it in (first, second))
    yield Heading("Comparison")
    yield verdicts(comparison, (ours, theirs))
    yield from _divergence(comparison)
    texts = [{it.prompt.id: it.text for it in run.answers()} for run in (first, second)]
    rows = [
        (it.input, texts[0].get(it.input), texts[1].get(it.input), it.first_divergence_step, it.final_top1_token_equal)
        for it in sorted(comparison.outputs, key=lambda it: it.generated_tokens_equal and it.final_top1_equal)
        if it.point is None
    ]
    if rows:
        header = ("input", "generated in A", "generated in B", "parts at step", "same top token")
        caption = "The outputs, those that differ first."
        caption += " A sweep's are those of its baseline, without any intervention." * bool(first.sweep or second.sweep)
        yield ResultTable("compared-outputs", caption, header, rows, header[1:3], SHOWN)
    patching = comparison.patching_table()
    if comparable := [row for row in patching.rows if row[1] is not None]:
        yield replace(patching, rows=comparable)


def _divergence(comparison: ExperimentComparison) -> Iterator[Block]:
    lines: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for it in comparison.captures:
        if it.point is None and it.distance and it.distance.relative_l2 is not None:
            lines[f"{it.capture}, {it.input}"].append((it.layer, it.distance.relative_l2))
    if lines:
        largest = sorted(lines, key=lambda label: -max(value for _, value in lines[label]))[:SHOWN]
        chart = Chart("Divergence by layer", "layer", "relative L2", [Series(it, lines[it]) for it in largest])
        exact = sum(it.exact for it in comparison.captures)
        caption = (
            f"The length of B − A relative to A's, for the {counted(len(largest), 'capture')} that moved most. "
            f"{exact:,} of {counted(len(comparison.captures), 'captured tensor')} are bit-exact."
        )
        yield Figure("divergence", caption, line_charts([chart]))
    if comparison.captures:
        yield divergence_table(comparison.captures)
