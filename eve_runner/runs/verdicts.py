"""The outcome of a reproduction, whatever the kind of run: never without its tolerance, its gap and its reasons."""

from collections.abc import Sequence

from msgspec.structs import replace

from eve_runner.errors import InputsMissing, SpecError
from eve_runner.graph.divergence import Divergence
from eve_runner.graph.trace import Recipe, Trace
from eve_runner.runs.audit.findings import Finding, failures, worst
from eve_runner.runs.outcomes import Reproduction


def inputs_differ(error: InputsMissing | SpecError) -> Reproduction:
    """A fault in `[execution]` is the reader's to mend, and no verdict on the run."""
    if isinstance(error, SpecError) and error.field.startswith("execution"):
        raise SpecError(error.field, f"{error.problem}; `--execution KEY=VALUE` changes that table, as in device=cpu")
    reasons = error.reasons if isinstance(error, InputsMissing) else [str(error)]
    return Reproduction(verdict="inputs-differ", reproduced=False, ref=None, reasons=reasons)


def identical(verdict: str, ref: str | None) -> Reproduction:
    return Reproduction(verdict=verdict, reproduced=True, ref=ref, reasons=[], tolerance=0.0, largest_gap=0.0)


def graded(
    verdict: str,
    reproduced: bool,
    ref: str | None,
    findings: Sequence[Finding],
    notes: Sequence[str],
    divergence: Divergence | None,
    owed: str | None = None,
) -> Reproduction:
    """Grades a second run that has another result id. Where the same id was `owed`, no tolerance applies."""
    reasons = [*failures(findings), *notes, *([owed] if owed else [])]
    where = f"at step {divergence.step}: {'; '.join(divergence.reasons)}" if divergence else "after their last step"
    largest = worst(findings) or Finding("result id", "the run", 1.0, 0.0)
    return Reproduction(
        verdict=verdict,
        reproduced=reproduced,
        ref=ref,
        reasons=[*reasons, f"the bits first differ {where}"],
        tolerance=0.0 if owed else largest.allowed,
        largest_gap=largest.measured,
        figure=f"{largest.subject}: {largest.check}",
    )


def owed_bits(recorded: Trace, repeated: Trace) -> str | None:
    """Says why the two runs had to give the same result, if they had to."""

    def setting(recipe: Recipe) -> Recipe:
        # Of a step's parameters, only this one comes from `[execution]`.
        return replace(recipe, parameters={"gradients": recipe.parameters.get("gradients")}, inputs={}, seed=None)

    earlier = {step.name: setting(step.recipe) for step in recorded.steps}
    if any(earlier.get(step.name, now) != now for step in repeated.steps for now in [setting(step.recipe)]):
        return None
    return "the code and the numeric environment are the recorded ones, so only the same result id passes"
