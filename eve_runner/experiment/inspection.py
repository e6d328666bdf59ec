"""A run's findings as one document, for `eve inspect`. Loads no torch."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from eve_runner import text
from eve_runner.experiment import records
from eve_runner.experiment.recorded import Answer, Findings, Recorded
from eve_runner.experiment.selection import Selection, printable, token_texts
from eve_runner.experiment.spec.analyses import Patching

SHOWN = 20


class CaptureView(Struct, frozen=True, kw_only=True):
    id: str
    site: str
    layers: list[int]
    positions: list[int]
    width: int
    selection: Selection
    tensor: str | None
    """The id of its tensor, of shape [layers, positions, width]."""
    summaries: list[records.Summary]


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
    final_top1: records.TopToken
    final_top1_text: str
    captures: list[CaptureView]
    events: list[records.Event]
    lens: list[LensView]


class PatchingView(Struct, frozen=True, kw_only=True):
    method: str
    pairs: int
    layers: list[int]
    positions: list[int | str]
    tokens: list[str]
    """What the first pair's clean prompt holds at each position."""
    heads: list[int]
    baselines: dict[str, float]
    logit_difference: dict[str, list[Any]]
    """By site: [layer][position], and then [head] at a site that has them. The mean over the pairs."""
    confidence: float
    low: dict[str, list[Any]] | None
    high: dict[str, list[Any]] | None

    def lines(self) -> Iterator[str]:
        baselines = ", ".join(f"{name} {value:.4f}" for name, value in self.baselines.items())
        yield f"logit difference, {self.method}, mean of {self.pairs} pair(s); unpatched: {baselines}"
        labels = [
            f'{at} "{it}"' if isinstance(at, int) else at for at, it in zip(self.positions, self.tokens, strict=True)
        ]
        for site, grid in self.logit_difference.items():
            if not isinstance(grid[0][0], list):
                yield f"\n{site}\n{self._table(labels, grid)}"
                continue
            for place, label in enumerate(labels):
                heads = [f"head {head}" for head in self.heads]
                yield f"\n{site} at {label}\n{self._table(heads, [layer[place] for layer in grid])}"

    def _table(self, columns: list[str], grid: list[list[float]]) -> str:
        return text.table(["layer", *columns], [[layer, *row] for layer, row in zip(self.layers, grid, strict=True)])


class Inspection(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    receipt: str
    protocol: str
    result: str
    architecture: str
    candidate: records.CandidatePin | None
    route: records.Route
    inputs: list[InputView]
    """Under a sweep, the baseline's."""
    patching: PatchingView | None
    sweep: list[records.PointSummary] | None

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
        sections = ["\n".join([header, *self.route.notes, *unfused]), *map(_input_text, self.inputs[:SHOWN])]
        if len(self.inputs) > SHOWN:
            sections.append(f"and {len(self.inputs) - SHOWN:,} more inputs, which --json lists")
        sections += [_sweep_text(self.sweep)] if self.sweep else []
        sections += ["\n".join(self.patching.lines())] if self.patching else []
        return "\n\n".join(sections)


def inspect_run(run: Recorded) -> Inspection:
    table = run.protocol.patching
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
        sweep=run.sweep.points if run.sweep else None,
    )


def view_input(run: Findings, answer: Answer) -> InputView:
    prompt, output, texts = answer

    def guesses(items: list[records.Guess]) -> list[GuessView]:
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


def view_patching(run: Findings, table: Patching, result: records.PatchingResult) -> PatchingView:
    def grids(part: str) -> dict[str, list[Any]]:
        links = {site: getattr(result.sites[site], part) for site in table.sites}
        return {site: run.store.read_array(link).tolist() for site, link in links.items() if link}

    baselines = run.baselines()
    first = run.store.load(run.protocol.pairs[0], records.Pairs).pairs[0]
    shown = token_texts(next(prompt for prompt in run.prompts() if prompt.id == first.clean).tokens)
    return PatchingView(
        method=table.method,
        pairs=len(baselines),
        layers=result.layers,
        positions=result.positions,
        tokens=["".join(shown[at] for at in positions) for positions in first.positions],
        heads=result.heads,
        baselines={
            name: sum(it[at] for it in baselines) / len(baselines) for at, name in enumerate(result.baseline_names)
        },
        logit_difference=grids("mean"),
        confidence=table.confidence,
        low=grids("low") or None,
        high=grids("high") or None,
    )


def ranges(numbers: list[int]) -> str:
    """Ascending numbers, with each run of them as `3-7`."""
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


def _sweep_text(points: list[records.PointSummary]) -> str:
    header = ["point", "outputs changed", "first divergence", "peak relative L2"]
    rows: list[list[object]] = []
    for it in points:
        rows.append([it.point.label, it.changed_outputs, it.first_divergence_step, it.peak_relative_l2])
        rows[-1] += [it.effect.mean, it.effect.low, it.effect.high, it.effect.sign_test] if it.effect else []
    return text.table(header + (["effect", "low", "high", "sign test p"] if points[0].effect else []), rows)
