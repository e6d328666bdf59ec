"""How far every measurement of one experiment is from that of a second run of it."""

from collections.abc import Iterator

from eve_runner.experiment.records.recorded import Answer, RecordedExperiment
from eve_runner.experiment.results.comparison import ExperimentComparison
from eve_runner.experiment.results.differences import Distance
from eve_runner.experiment.spec.analyses import DEFAULT_METRIC, metric_label, metric_of
from eve_runner.runs.audit.findings import Finding, equality, gap


def compare_figures(
    first: RecordedExperiment, second: RecordedExperiment, comparison: ExperimentComparison, tolerance: float
) -> Iterator[Finding]:
    """Compares two runs' measurements, from which `verify` derives the rest. A withheld capture is left out."""
    for it in comparison.captures:
        if it.distance:
            where = f"{it.capture} of {it.input}{f' at {it.point}' if it.point else ''}, layer {it.layer}"
            yield Finding("capture", where, _share(it.distance), tolerance)
    for site, distance in comparison.patching.items():
        yield Finding("patched cell", site, _share(distance) if distance else float("inf"), tolerance)
    if table := first.protocol.patching:
        off = gap(first.baselines(), second.baselines(), relative=True)
        yield Finding(f"unpatched {metric_label(metric_of(table))}", "the pairs", off, tolerance)
    points = list(zip(first.sweep.points, second.sweep.points, strict=True)) if first.sweep and second.sweep else []
    for old, new in points:
        yield Finding(
            "peak relative L2", old.point.label, gap([old.peak_relative_l2], [new.peak_relative_l2], True), tolerance
        )
    for number in (None, *range(len(points))):
        suffix = "" if number is None else f" at {points[number][0].point.label}"
        for ours, theirs in zip(first.answers(number), second.answers(number), strict=True):
            name = ours.prompt.id + suffix
            (exact, near), (exact_again, near_again) = _measurements(first, ours), _measurements(second, theirs)
            yield from (equality(check, name, value, exact_again[check]) for check, value in exact.items())
            for check, values in near.items():
                yield Finding(check, name, gap(values, near_again[check], relative=True), tolerance)


def _share(distance: Distance) -> float:
    return float("inf") if distance.finiteness_mismatches else distance.max_abs / max(1.0, distance.scale or 0.0)


def _measurements(run: RecordedExperiment, answer: Answer) -> tuple[dict[str, object], dict[str, list[float | None]]]:
    """Lists an output's values by check: those that must be equal, and those that must be near."""
    output, readings = answer.output, run.lens(answer.output)
    guesses = [guess for it in readings for guess in (*it.top, *it.targets)]
    exact: dict[str, object] = {
        "generated tokens": (output.generated, answer.text),
        "final top token": (output.final_top1.token_id, answer.texts.token(output.final_top1.token_id)),
        "lens ranks": [(it.token_id, it.rank, answer.texts.token(it.token_id)) for it in guesses],
        "finite values of a capture": [each.finite for it in output.captures for each in it.summaries],
    }
    numbers: dict[str, list[float | None]] = {
        "final top logit": [output.final_top1.logit],
        metric_label(run.protocol.sweep_metric or DEFAULT_METRIC): [output.logit_difference],
        "lens log-probabilities": [it.log_probability for it in guesses],
        "lens entropy and KL": [value for it in readings for value in (it.entropy, it.divergence)],
    }
    return exact, numbers
