"""Running a recorded experiment again without the memo, and grading how close it came."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from eve_runner.errors import InputsMissing, SpecError
from eve_runner.experiment.comparison import ExperimentComparison, compare_experiments
from eve_runner.experiment.recorded import Recorded
from eve_runner.experiment.resolution import Experiment, resolve
from eve_runner.graph.comparison import differing_paths
from eve_runner.outcomes import Reproduction, Run
from eve_runner.provenance import Provenance
from eve_runner.recovery import restore_document
from eve_store import Link, Store

TOLERANCE = 1e-4
"""Of a tensor's largest magnitude, or absolute where that is below one."""
SUCCESSES = ("exact-semantic", "exact", "output-equivalent", "top1-equivalent")


def reproduce_run(
    store: Store, link: Link, given: Sequence[Path], execute: Callable[[Experiment], Run]
) -> Reproduction:
    """The caller has verified the run."""
    run = Recorded(store, link)
    provenance = store.load(run.receipt.provenance, Provenance)
    table = msgspec.json.decode(store.read_bytes(run.receipt.spec))
    try:
        document = restore_document(store, provenance, table, given)
        experiment = resolve(document, store, bundle_rows=run.protocol.bundle_rows)
    except InputsMissing as error:
        return _inputs_differ(error.reasons)
    except SpecError as error:
        return _inputs_differ([str(error)])
    if paths := list(differing_paths(*msgspec.to_builtins([run.protocol, experiment.protocol]))):
        return _inputs_differ([f"Here the spec resolves to another protocol, at: {', '.join(paths)}"])
    ref = str(execute(experiment).ref)
    comparison = compare_experiments(store, link, store.resolve(ref))
    verdict, reasons = grade(comparison)
    if parting := comparison.parting:
        reasons.append(f"The runs part at step {parting.step}: {'; '.join(parting.reasons)}.")
    return Reproduction(verdict=verdict, reproduced=verdict in SUCCESSES, ref=ref, reasons=reasons)


def grade(comparison: ExperimentComparison) -> tuple[str, list[str]]:
    """The first verdict that applies, and why no better one does."""
    if comparison.same_result:
        return "exact-semantic", []
    outputs = comparison.outputs
    gaps = [*(it.distance for it in comparison.captures), *comparison.patching.values()]
    if any(it.present != "both" for it in comparison.captures):
        return "captures-misaligned", ["A capture exists in only one of the runs."]
    known = [gap for gap in gaps if gap]
    worst = max((gap.max_abs / max(1.0, gap.scale or 0.0) for gap in known), default=0.0)
    reasons = [f"The largest difference is {worst:.1e} of its tensor's scale."] if worst else []
    if len(known) < len(gaps):
        reasons.append(f"{len(gaps) - len(known)} tensors have other ids, and are withheld or in another shape.")
    if parted := [it for it in outputs if not it.generated_tokens_equal]:
        reasons.append(f"The tokens of {parted[0].input} part at step {parted[0].first_divergence_step}.")
    same_top = all(it.final_top1_token_equal for it in outputs)
    if not parted and same_top and len(known) == len(gaps):
        if all(gap.exact for gap in known) and all(it.final_top1_equal for it in outputs):
            return "exact", ["Tokens, top logits and tensors are bit-identical, but a figure derived from them is not."]
        if worst <= TOLERANCE and not any(gap.finiteness_mismatches for gap in known):
            return "output-equivalent", reasons
    return "top1-equivalent" if outputs and same_top else "failed", reasons


def _inputs_differ(reasons: list[str]) -> Reproduction:
    return Reproduction(verdict="inputs-differ", reproduced=False, ref=None, reasons=reasons)
