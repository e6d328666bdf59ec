"""Holding a study that moved to other code or hardware to the rules for that."""

from collections.abc import Sequence

import msgspec

from eve_runner.graph.trace import Trace
from eve_runner.hardware.environment import Environment
from eve_runner.runs.checks import require
from eve_runner.study.records import moves
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.stored import Commitment, Move
from eve_store import JournalEntry, some_of


def check_moves(run: RecordedStudy, journal: Sequence[JournalEntry]) -> str:
    for at, entry in enumerate(journal):
        if move := moves.move_of(run.store, entry):
            _check_move(run, journal[:at], move)
    _check_carried(run, journal, run.trace)
    described = "; ".join(moves.describe_moves(run.store, journal))
    if not described:
        return "it ran under one commitment to its code and its environment"
    return f"it moved {described}; what it had recorded held there too, and the steps before are known by their outputs"


def _check_move(run: RecordedStudy, before: Sequence[JournalEntry], move: Move) -> None:
    store, finished = run.store, moves.finished_stages(run.store, before)
    changed = moves.changes(*(store.load(it, Commitment) for it in (moves.in_force(store, before), move.commitment)))
    require(not changed.spec, f"a move changed {some_of(changed.spec, 8)}")
    require(
        "freeze" not in finished or not changed.software, f"{some_of(changed.software, 8)} changed after the freeze"
    )
    made = [(it.check, it.subject, it.allowed) for it in move.findings]
    owed = list(moves.findings_owed_at_move(store, run.protocol, finished))
    require(made == owed, "a move did not check all that had been recorded before it")
    for finding in move.findings:
        require(finding.passed, f"at a move, {finding.subject} did not pass: {finding.check}")


def _check_carried(run: RecordedStudy, journal: Sequence[JournalEntry], trace: Trace) -> None:
    stages = moves.carried_stages(run.store, journal)
    commitments = {stage: run.store.load(it.commitment, Commitment) for stage, it in stages.items()}
    for step in (it for it in trace.steps if it.is_carried):
        stage = str(step.recipe.parameters.get("stage"))
        is_earlier = stage in commitments and not step.name.startswith(("fresh/", "evaluate/"))
        require(is_earlier, f"step {step.name} is carried over, but no move followed its stage")
        stated = trace.environments[step.recipe.environment]
        committed = msgspec.convert(commitments[stage].environment, Environment)
        is_same = msgspec.structs.replace(stated, threads=committed.threads) == committed
        require(
            is_same and step.recipe.code == commitments[stage].code,
            f"step {step.name} names other code or another environment than its stage ran under",
        )
