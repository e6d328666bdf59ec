"""Running a recorded experiment again without the memo, and grading how close it came."""

from eve_runner.experiment.audit.equivalence import compare_figures
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.resolve.resolution import Experiment
from eve_runner.experiment.results.comparison import ExperimentComparison, compare_experiments
from eve_runner.graph.trace import Trace
from eve_runner.runs.audit.findings import Finding
from eve_runner.runs.audit.tolerances import read_tolerances
from eve_runner.runs.kind import Repetition
from eve_runner.runs.outcomes import Reproduction
from eve_runner.runs.verdicts import graded, identical, owed_bits

SUCCESSES = ("exact-semantic", "exact", "output-equivalent")


def grade_experiment(experiment: Experiment, repetition: Repetition) -> Reproduction:
    auditor, link, repeated, ref, _ = repetition
    store = auditor.store.base
    run, again = RecordedExperiment(store, link), RecordedExperiment(store, repeated)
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

        auditor.sample.whole = True  # where the two runs differ, nothing is left to chance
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
