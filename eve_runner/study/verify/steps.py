"""Tying a study's result to its trace: each score is the output of a step that was given that very envelope."""

from eve_runner.graph.trace import Trace
from eve_runner.runs.checks import require
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Catalog, Evaluation, StudyReceipt, StudyResult, Teacher
from eve_store import Link, Reader, link_to


def check_steps(store: Reader, receipt: StudyReceipt, result: StudyResult) -> str:
    protocol = store.load(result.protocol, StudyProtocol)
    steps = {step.name: step for step in store.load(receipt.trace, Trace).steps}
    model = link_to(protocol.model).id

    def made(name: str, output: Link, **inputs: Link) -> None:
        require(name in steps and steps[name].output == output.id, f"the result does not hold the output of {name}")
        for role, id in {"model": model, **{role: link.id for role, link in inputs.items()}}.items():
            require(steps[name].recipe.inputs.get(role) == id, f"step {name} was given another {role}")

    calibration, targets = result.windows[protocol.calibration.id], store.load(result.teacher, Teacher).targets
    made("targets", targets, window=calibration)
    evaluation = store.load(result.evaluation, Evaluation)
    for it in store.load(result.catalog, Catalog).candidates:
        made(f"envelope/{it.name}", it.envelope)
        if it.alias_of is None:
            made(f"score/{it.name}", it.losses, envelope=it.envelope, window=calibration, targets=targets)
            for id, losses in evaluation.windows.items():
                made(
                    f"evaluate/{id}/{it.name}",
                    losses.candidates[it.name],
                    envelope=it.envelope,
                    window=result.windows[id],
                )

    fresh = {result.windows[terms.id].id for terms in protocol.fresh}
    for name, step in steps.items():
        unseen = name.startswith(("fresh/", "evaluate/")) or fresh.isdisjoint(step.recipe.inputs.values())
        require(unseen, f"step {name} was given fresh data")
    return "each score came from its candidate's envelope, and only the evaluation was given fresh data"
