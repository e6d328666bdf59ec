"""A run's findings as one document, for `eve inspect`. Loads no torch."""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import astuple, replace

from eve_runner import terminal as text
from eve_runner.experiment.records import stored
from eve_runner.experiment.records.recorded import Answer, Findings, RecordedExperiment
from eve_runner.experiment.records.selection import TokenSelection, printable
from eve_runner.experiment.results.patches import PatchingView, view_patching
from eve_runner.experiment.spec.analyses import DEFAULT_METRIC, metric_label
from eve_runner.intervals import too_few
from eve_runner.runs.document import ResultTable
from eve_runner.spec.plugin_tables import PluginTable

SHOWN = 20


class CaptureView(Struct, frozen=True, kw_only=True):
    id: str
    site: str
    layers: list[int]
    positions: list[int]
    width: int
    selection: TokenSelection
    tensor: str | None
    """The id of its tensor, of shape [layers, positions, width]."""
    summaries: list[stored.CaptureSummary]


class GuessView(Struct, frozen=True):
    token_id: int
    token: str
    log_probability: float
    rank: int


class LensView(Struct, frozen=True):
    layer: int
    position: int
    top: list[GuessView]
    targets: list[GuessView]
    entropy: float
    divergence: float


class InputView(Struct, frozen=True, kw_only=True):
    id: str
    text: str
    token_ids: list[int]
    generated_tokens: list[int]
    generated_text: str
    final_top1: stored.TopToken
    final_top1_text: str
    captures: list[CaptureView]
    events: list[stored.Event]
    lens: list[LensView]


class SweptOutput(Struct, frozen=True):
    """What one input gave at one point of a sweep."""

    point: str
    input: str
    generated_text: str
    final_top1_text: str
    final_top1_logit: float


class Inspection(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    receipt: str
    protocol: str
    result: str
    architecture: str
    candidate: stored.CandidatePin | None
    route: stored.Route
    inputs: list[InputView]
    """Under a sweep, these are the baseline's."""
    patching: PatchingView | None
    sweep: list[stored.PointSummary] | None
    sweep_metric: PluginTable | None
    """The points' effects are changes in this."""
    sweep_no_interval: str | None
    """Why the points' effects have none."""
    sweep_outputs: list[SweptOutput] | None

    def text(self) -> str:
        header = text.fields(
            name=self.name,
            description=printable(self.description) or None,
            model=self.architecture + (f", with the candidate {self.candidate.name}" if self.candidate else ""),
            mode=self.route.mode,
            protocol=self.protocol,
            result=self.result,
            receipt=self.receipt,
        )
        unfused = [f"No {it.fusion} in layers {ranges(it.layers)}: {it.reason}." for it in self.route.unfused]
        sections = ["\n".join([header, *self.route.notes, *unfused])]
        sections += ["The sweep's baseline, without any intervention:"] if self.sweep else []
        sections += map(_input_text, self.inputs[:SHOWN])
        if len(self.inputs) > SHOWN:
            sections.append(f"and {len(self.inputs) - SHOWN:,} more inputs, which --json lists")
        if self.sweep:
            table = sweep_table(self.sweep, metric_label(self.sweep_metric or DEFAULT_METRIC), self.sweep_no_interval)
            sections.append(f"{table.caption}\n{table.text()}")
        sections += [_swept_text(self.sweep_outputs)] if self.sweep_outputs else []
        sections += ["\n".join(self.patching.lines())] if self.patching else []
        return "\n\n".join(sections)


def inspect_run(run: RecordedExperiment) -> Inspection:
    table, (points, no_interval) = run.protocol.patching, view_points(run)
    return Inspection(
        name=run.receipt.name,
        description=run.receipt.description,
        receipt=run.receipt_link.id,
        protocol=run.receipt.protocol.id,
        result=run.receipt.result.id,
        architecture=run.protocol.model.architecture,
        candidate=run.protocol.candidate,
        route=run.receipt.route,
        inputs=[view_input(run, answer) for answer in run.answers()],
        patching=view_patching(run, table, run.patching) if table and run.patching else None,
        sweep=points or None,
        sweep_metric=run.protocol.sweep_metric,
        sweep_no_interval=no_interval,
        sweep_outputs=list(swept_outputs(run)) or None,
    )


def view_input(run: Findings, answer: Answer) -> InputView:
    prompt, output, texts = answer

    def guesses(items: list[stored.Guess]) -> list[GuessView]:
        return [GuessView(it.token_id, texts.token(it.token_id), it.log_probability, it.rank) for it in items]

    return InputView(
        id=prompt.id,
        text=prompt.tokens.text,
        token_ids=prompt.tokens.ids,
        generated_tokens=output.generated,
        generated_text=answer.text,
        final_top1=output.final_top1,
        final_top1_text=texts.token(output.final_top1.token_id),
        captures=[
            CaptureView(
                id=it.id,
                site=it.site,
                layers=it.layers,
                positions=it.positions,
                width=it.width,
                selection=prompt.selections[it.id],
                tensor=it.tensor.id if it.tensor else None,
                summaries=it.summaries,
            )
            for it in output.captures
        ],
        events=output.events,
        lens=[
            LensView(it.layer, it.position, guesses(it.top), guesses(it.targets), it.entropy, it.divergence)
            for it in run.lens(output)
        ],
    )


def view_points(run: Findings) -> tuple[list[stored.PointSummary], str | None]:
    """Gives the points of a sweep, and why their effects have no interval, where they have none."""
    points, table = run.sweep.points if run.sweep else [], run.protocol.sweep
    if reason := too_few(len(table.effect.targets), "input") if table and table.effect else None:
        points = [replace(it, effect=it.effect and replace(it.effect, low=None, high=None)) for it in points]
    return points, reason


def swept_outputs(run: Findings) -> Iterator[SweptOutput]:
    for number, point in enumerate(run.sweep.points if run.sweep else ()):
        for it in run.answers(number):
            top = it.output.final_top1
            yield SweptOutput(point.point.label, it.prompt.id, it.text, it.texts.token(top.token_id), top.logit)


def ranges(numbers: list[int]) -> str:
    """Writes ascending numbers, with each run of them as `3-7`."""
    members = set(numbers)
    starts, ends = ([it for it in numbers if it + step not in members] for step in (-1, 1))
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True))


def _input_text(view: InputView) -> str:
    lines = [f'input {view.id}: "{printable(view.text[:200])}" ({len(view.token_ids)} tokens)']
    if view.generated_tokens:
        lines.append(f'  generated: "{printable(view.generated_text)}" ({len(view.generated_tokens)} tokens)')
    lines.append(f'  final top-1: "{printable(view.final_top1_text)}", logit {view.final_top1.logit:.4f}')
    for it in view.captures:
        kept = f"width {it.width}" if it.tensor else "summaries only"
        lines.append(
            f"  capture {it.id}: {it.site}, layers {ranges(it.layers)}, positions {ranges(it.positions)}, {kept}"
        )
    for id, event in {event.intervention: event for event in view.events}.items():
        layers = ranges([it.layer for it in view.events if it.intervention == id])
        lines.append(f"  {event.operation} {id}: {event.site}, layers {layers}, positions {ranges(event.positions)}")
    if view.lens:
        targets = [f'rank of "{printable(guess.token)}"' for guess in view.lens[0].targets]
        rows = [
            [it.position, it.layer, it.entropy, it.divergence, *(guess.rank for guess in it.targets), _quoted(it.top)]
            for it in view.lens
        ]
        lines += ["", text.table(["position", "layer", "entropy", "KL", *targets, "likeliest"], rows)]
    return "\n".join(lines)


def _quoted(guesses: list[GuessView]) -> str:
    return " ".join(f'"{printable(guess.token)}"' for guess in guesses)


def sweep_table(points: list[stored.PointSummary], metric: str, no_interval: str | None) -> ResultTable:
    rows = []
    for it in points:
        effect = (it.effect.mean, it.effect.low, it.effect.high, it.effect.sign_test) if it.effect else ()
        rows.append((it.point.label, it.changed_outputs, it.first_divergence_step, it.peak_relative_l2, *effect))
    header = ("point", "outputs changed", "parts at step", "peak relative L2", "effect", "low", "high", "sign test p")
    measured = f" The effect is the change in {metric}." if points[0].effect else ""
    caption = f"The points of the sweep.{measured} {no_interval or ''}".strip()
    return ResultTable("sweep", caption, header[: len(rows[0])], rows, shown=32)


def swept_table(outputs: Iterable[SweptOutput]) -> ResultTable:
    header = ("point", "input", "generated", "final top token", "its logit")
    caption = "The outputs at each point, after its interventions."
    return ResultTable("sweep-outputs", caption, header, [astuple(it) for it in outputs], header[2:4], shown=32)


def _swept_text(outputs: list[SweptOutput]) -> str:
    generated = ["generated"] if any(it.generated_text for it in outputs) else []
    table = swept_table(outputs).only("point", "input", "final top token", *generated).text(SHOWN)
    return table + (f"\nand {len(outputs) - SHOWN:,} more outputs, which --json lists" if len(outputs) > SHOWN else "")
