"""Sets two experiments side by side: identity, outputs, each layer of each capture, interventions and patching."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal

import msgspec
from msgspec import Struct

from eve_runner import terminal
from eve_runner.experiment.records.recorded import Answer, RecordedExperiment
from eve_runner.experiment.records.stored import Captured, Event
from eve_runner.experiment.results.differences import EXACT, Distance, distance, first_divergence
from eve_runner.experiment.results.inspection import SHOWN, ranges
from eve_runner.experiment.spec.analyses import metric_of
from eve_runner.runs.compare import compare_runs
from eve_runner.runs.document import ResultTable
from eve_runner.runs.outcomes import Comparison
from eve_store import Link, Reader

Presence = Literal["both", "first", "second"]


class Identity(Struct, frozen=True, kw_only=True):
    model: bool
    candidate: bool
    tokenizer: bool
    mode: bool
    input_ids: bool
    prompts: bool
    token_ids: bool


class OutputComparison(Struct, frozen=True, kw_only=True):
    input: str
    point: str | None
    """The label of a sweep's point."""
    generated_tokens_equal: bool
    generated_text_equal: bool
    final_top1_equal: bool
    """The token and its logit."""
    final_top1_token_equal: bool
    generated_counts: tuple[int, int]
    first_divergence_step: int | None


class CaptureComparison(Struct, frozen=True, kw_only=True):
    capture: str
    input: str
    point: str | None
    site: str
    layer: int
    present: Presence
    exact: bool
    distance: Distance | None
    """The distance of the rows, or of the summaries. None unless both are here, in the same shape."""


class InterventionComparison(Struct, frozen=True, kw_only=True):
    intervention: str
    present: Presence
    equal: bool
    """Whether every event is equal in operation, source kind, site, layer and positions."""
    event_counts: tuple[int, int]
    first_events: tuple[Event | None, Event | None]


class ExperimentComparison(Comparison, frozen=True, kw_only=True):
    identity: Identity
    outputs: list[OutputComparison]
    captures: list[CaptureComparison]
    interventions: list[InterventionComparison]
    patching: dict[str, Distance | None]
    """Each site's distance, over every pair. None where only one run has the site, or their axes or metrics differ."""

    def text(self) -> str:
        differing = [name.replace("_", " ") for name, same in msgspec.structs.asdict(self.identity).items() if not same]
        sections = [super().text() + (f"\n\nThe runs differ in: {', '.join(differing)}." if differing else "")]
        if self.outputs:
            sections.append(self._outputs_text())
        sections += self._captures_text()
        if self.interventions:
            rows = [(it.intervention, it.present, it.equal, *it.event_counts) for it in self.interventions]
            sections.append(terminal.table(("intervention", "in", "equal", "first's events", "second's"), rows))
        if self.patching:
            comparable = [it is not None for it in self.patching.values()]
            sections.append(self.patching_table().beside({"comparable": comparable}).text())
        return "\n\n".join(sections)

    def patching_table(self) -> ResultTable:
        rows = [(site, *((it.exact, it.max_abs) if it else (None, None))) for site, it in self.patching.items()]
        header = ("site", "bit-exact", "largest difference")
        return ResultTable("compared-patching", "Patching, where both runs have the same grid.", header, rows)

    def _outputs_text(self) -> str:
        changed = [it for it in self.outputs if not (it.generated_tokens_equal and it.final_top1_equal)]
        if not changed:
            return f"Generated tokens and the final top-1 are equal in all {len(self.outputs):,} output(s)."
        rows = [
            (_where(it), it.generated_tokens_equal, it.first_divergence_step, it.final_top1_token_equal)
            for it in changed[:SHOWN]
        ]
        table = terminal.table(("input", "tokens equal", "first divergence", "same top-1 token"), rows)
        return f"{len(changed):,} of {len(self.outputs):,} output(s) differ:\n{table}"

    def _captures_text(self) -> Iterator[str]:
        if self.captures:
            yield f"{sum(it.exact for it in self.captures):,} of {len(self.captures):,} captured tensors are bit-exact."
        groups = (list(group) for _, group in groupby(self.captures, lambda it: (it.capture, it.input, it.point)))
        for group in [group for group in groups if not all(it.exact for it in group)][:SHOWN]:
            lines = [f"{group[0].capture}, {_where(group[0])}, {group[0].site}"]
            kinds = {
                "bit-exact": [it.layer for it in group if it.exact],
                "only in the first run": [it.layer for it in group if it.present == "first"],
                "only in the second run": [it.layer for it in group if it.present == "second"],
                "in another shape, or withheld": [it.layer for it in group if it.present == "both" and not it.distance],
            }
            lines += [f"layers {ranges(sorted(layers))}: {kind}" for kind, layers in kinds.items() if layers]
            table = divergence_table([it for it in group if it.distance and not it.exact])
            columns = table.only("layer", "largest", "relative L2", "cosine")
            yield "\n".join(lines + [columns.text(headings={"largest": "max difference"})] * bool(table.rows))


def divergence_table(captures: list[CaptureComparison]) -> ResultTable:
    rows = []
    for it in captures:
        gap = (it.distance.max_abs, it.distance.relative_l2, it.distance.cosine) if it.distance else (None,) * 3
        rows.append((it.capture, it.input, it.point, it.site, it.layer, it.present, it.exact, *gap))
    header = ("capture", "input", "point", "site", "layer", "in", "exact", "largest", "relative L2", "cosine")
    return ResultTable("divergence", "Every captured layer.", header, rows, shown=0)


def compare_experiments(store: Reader, left: Link, right: Link) -> ExperimentComparison:
    first, second = runs = RecordedExperiment(store, left), RecordedExperiment(store, right)
    prompts = [list(run.prompts()) for run in runs]
    outputs: list[OutputComparison] = []
    captures: list[CaptureComparison] = []
    events: tuple[list[Event], list[Event]] = ([], [])
    for point, numbers in _points(first, second):
        ours, theirs = ({it.prompt.id: it for it in run.answers(at)} for run, at in zip(runs, numbers, strict=True))
        # Inputs pair by id, and by order where the runs have no id in common.
        matched = theirs if ours.keys() & theirs.keys() else dict(zip([*ours, *theirs], theirs.values(), strict=False))
        for id in ours | matched:
            pair = ours.get(id), matched.get(id)
            if pair[0] and pair[1]:
                outputs.append(_compare_output(point, pair[0], pair[1]))
            captures += _compare_captures(store, id, point, *pair)
            for answer, found in zip(pair, events, strict=True):
                found += answer.output.events if answer else []
    return ExperimentComparison(
        **msgspec.structs.asdict(compare_runs(store, first.receipt, second.receipt)),
        identity=Identity(
            model=first.protocol.model == second.protocol.model,
            candidate=first.protocol.candidate == second.protocol.candidate,
            tokenizer=first.protocol.tokenizer == second.protocol.tokenizer,
            mode=first.receipt.route.mode == second.receipt.route.mode,
            input_ids=[it.id for it in prompts[0]] == [it.id for it in prompts[1]],
            prompts=[it.tokens.text for it in prompts[0]] == [it.tokens.text for it in prompts[1]],
            token_ids=[it.tokens.ids for it in prompts[0]] == [it.tokens.ids for it in prompts[1]],
        ),
        outputs=outputs,
        captures=captures,
        interventions=list(_compare_events(*events)),
        patching=_compare_patching(first, second),
    )


def _where(item: OutputComparison | CaptureComparison) -> str:
    return f"{item.input} at {item.point}" if item.point else item.input


def _presence(first: object, second: object) -> Presence:
    return "both" if first and second else "first" if first else "second"


def _points(
    first: RecordedExperiment, second: RecordedExperiment
) -> Iterator[tuple[str | None, tuple[int | None, int | None]]]:
    """Yields the runs themselves, then the sweep points that both have, with each run's number for them."""
    yield None, (None, None)
    if first.sweep and second.sweep:
        theirs = {it.point: number for number, it in enumerate(second.sweep.points)}
        shared = ((number, it.point) for number, it in enumerate(first.sweep.points) if it.point in theirs)
        yield from ((point.label, (number, theirs[point])) for number, point in shared)


def _compare_output(point: str | None, first: Answer, second: Answer) -> OutputComparison:
    ours, theirs = first.output, second.output
    return OutputComparison(
        input=ours.input,
        point=point,
        generated_tokens_equal=ours.generated == theirs.generated,
        generated_text_equal=first.text == second.text,
        final_top1_equal=ours.final_top1 == theirs.final_top1,
        final_top1_token_equal=ours.final_top1.token_id == theirs.final_top1.token_id,
        generated_counts=(len(ours.generated), len(theirs.generated)),
        first_divergence_step=first_divergence(ours.generated, theirs.generated),
    )


def _compare_captures(
    store: Reader, input: str, point: str | None, first: Answer | None, second: Answer | None
) -> Iterator[CaptureComparison]:
    ours, theirs = ({(it.id, it.site): it for it in side.output.captures} if side else {} for side in (first, second))
    for id, site in ours | theirs:
        pair = ours.get((id, site)), theirs.get((id, site))
        held = [it.layers if it else [] for it in pair]
        gaps = _distances(store, pair[0], pair[1]) if pair[0] and pair[1] else {}
        for layer in sorted({*held[0], *held[1]}):
            gap, present = gaps.get(layer), _presence(layer in held[0], layer in held[1])
            yield CaptureComparison(
                capture=id,
                input=input,
                point=point,
                site=site,
                layer=layer,
                present=present,
                exact=bool(gap and gap.exact),
                distance=gap,
            )


def _distances(store: Reader, first: Captured, second: Captured) -> dict[int, Distance]:
    if (first.layers, first.summaries) == (second.layers, second.summaries) and _id(first) == _id(second):
        return dict.fromkeys(first.layers, EXACT)  # equal ids are equal bytes, so none are read
    forms = {(len(it.positions), it.width, it.tensor is None) for it in (first, second)}
    if len(forms) > 1 or any(it.tensor and it.tensor.private and not store.has(it.tensor) for it in (first, second)):
        return {}
    import numpy as np

    def by_layer(it: Captured) -> dict[int, np.ndarray]:
        summaries = [(each.minimum, each.maximum, each.mean, each.l2_norm) for each in it.summaries]
        return dict(
            zip(it.layers, store.read_array(it.tensor) if it.tensor else np.array(summaries, float), strict=True)
        )

    ours, theirs = by_layer(first), by_layer(second)
    return {layer: distance(rows, theirs[layer]) for layer, rows in ours.items() if layer in theirs}


def _id(capture: Captured) -> str | None:
    return capture.tensor.id if capture.tensor else None


def _compare_events(first: list[Event], second: list[Event]) -> Iterator[InterventionComparison]:
    for id in dict.fromkeys(event.intervention for event in first + second):
        ours, theirs = ([event for event in side if event.intervention == id] for side in (first, second))
        plain = [[msgspec.structs.replace(event, snapshot="") for event in side] for side in (ours, theirs)]
        yield InterventionComparison(
            intervention=id,
            present=_presence(ours, theirs),
            equal=plain[0] == plain[1],
            event_counts=(len(ours), len(theirs)),
            first_events=(next(iter(ours), None), next(iter(theirs), None)),
        )


def _compare_patching(first: RecordedExperiment, second: RecordedExperiment) -> dict[str, Distance | None]:
    ours, theirs = first.patching, second.patching
    gaps: dict[str, Distance | None] = {site: None for it in (ours, theirs) if it for site in it.sites}
    metrics = [metric_of(it) for it in (first.protocol.patching, second.protocol.patching) if it]
    if not ours or not theirs or metrics[0] != metrics[-1]:
        return gaps
    if first.result.patching == second.result.patching:
        return dict.fromkeys(gaps, EXACT)
    axes = [(len(run.baselines()), it.layers, it.positions, it.heads) for run, it in ((first, ours), (second, theirs))]
    shared = ours.sites.keys() & theirs.sites.keys() if axes[0] == axes[1] else ()
    return gaps | {site: distance(first.patched(site), second.patched(site)) for site in shared}
