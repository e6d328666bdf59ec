"""Running a recorded experiment again without the memo, and grading how close it came."""

from collections.abc import Callable, Mapping
from typing import Any

from eve_runner.errors import InputsMissing, SpecError
from eve_runner.experiment.audit.equivalence import compare_figures
from eve_runner.experiment.audit.repeating import protocol_differences, resolve_again
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.resolve.resolution import Experiment
from eve_runner.experiment.results.comparison import ExperimentComparison, compare_experiments
from eve_runner.graph.trace import Trace
from eve_runner.hardware.placement import place
from eve_runner.runs.audit.auditor import Auditor
from eve_runner.runs.audit.findings import Finding
from eve_runner.runs.audit.tolerances import read_tolerances
from eve_runner.runs.outcomes import Reproduction, Run
from eve_runner.runs.verdicts import graded, identical, inputs_differ, owed_bits
from eve_store import Link

SUCCESSES = ("exact-semantic", "exact", "output-equivalent")


def reproduce_run(
    auditor: Auditor, link: Link, execution: Mapping[str, Any], execute: Callable[[Experiment], Run]
) -> Reproduction:
    """The caller has verified the run. `execution` holds the reader's changes to that table."""
    store = auditor.store.base
    run = RecordedExperiment(store, link)
    try:
        experiment = resolve_again(store, run, auditor.given, execution)
        place(experiment.spec.execution, experiment.subject.pinned)
    except (InputsMissing, SpecError) as error:
        return inputs_differ(error)
    if paths := protocol_differences(run, experiment):
        return inputs_differ(InputsMissing([f"Here the spec resolves to another protocol, at: {', '.join(paths)}"]))
    ref = str(execute(experiment).ref)
    again = RecordedExperiment(store, store.resolve(ref))
    if again.receipt.result.id == run.receipt.result.id:
        return identical("exact-semantic", ref)

    comparison = compare_experiments(store, link, again.receipt_link)
    findings = list(compare_figures(run, again, comparison, read_tolerances(auditor.tolerances).audit))
    withheld = sorted({it.capture for it in comparison.captures if not it.distance})
    notes = [f"The withheld {', '.join(withheld)} came out with other bits, and cannot be compared."] * bool(withheld)
    if owed := owed_bits(*(store.load(it.receipt.trace, Trace) for it in (run, again))):
        return graded("failed", False, ref, findings, notes, comparison.parting, owed)
    verdict = grade(comparison, findings)
    if verdict != "output-equivalent" and verdict != "captures-misaligned":
        # A tie may have fallen the other way, or rounding may move this model by more than the tolerance.
        from eve_runner.experiment.audit.running import audit_measurements

        audit_measurements(auditor, run, experiment)
        if not auditor.passed:
            findings, verdict = auditor.findings, "failed" if verdict == "exact" else verdict
        elif verdict != "exact":
            findings, verdict = auditor.findings, "output-equivalent"
            notes.append("Along the recorded tokens, every figure is within a tie or within this model's rounding.")
    return graded(verdict, verdict in SUCCESSES, ref, findings, notes, comparison.parting)


def grade(comparison: ExperimentComparison, findings: list[Finding]) -> str:
    """Gives the first verdict that applies to two runs with other result ids."""
    if any(it.present != "both" for it in comparison.captures):
        return "captures-misaligned"
    if not any(it.measured for it in findings) and all(it.exact for it in comparison.captures):
        return "exact"
    if all(it.passed for it in findings):
        return "output-equivalent"
    same_top = comparison.outputs and all(it.final_top1_token_equal for it in comparison.outputs)
    return "top1-equivalent" if same_top else "failed"
