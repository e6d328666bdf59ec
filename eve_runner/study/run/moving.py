"""Going on under other code or on other hardware: what is carried over, and what is checked first."""

from collections.abc import Iterator, Mapping
from statistics import fmean

import msgspec

from eve_runner.graph.executor import Executor
from eve_runner.graph.step import Step
from eve_runner.hardware.environment import Environment
from eve_runner.study.records.findings import DECODES, TEACHER
from eve_runner.study.records.moves import FinishedStage, built_envelopes, findings_owed_at_move
from eve_runner.study.records.stored import (
    Built,
    Catalog,
    Commitment,
    Inputs,
    Losses,
    Measured,
    RecordedFinding,
    Teacher,
)
from eve_runner.study.spec.tables import STAGES
from eve_runner.study.steps.graph import StudyGraph
from eve_store import Link, Reader


def carry_over(graph: StudyGraph, executor: Executor, stages: Mapping[str, FinishedStage]) -> None:
    """Hands the executor the outputs that these stages recorded, so that nothing of theirs is fitted again."""
    store = executor.workspace.store
    for stage in (it for it in STAGES if it in stages):
        commitment = store.load(stages[stage].commitment, Commitment)
        setting = msgspec.convert(commitment.environment, Environment)
        threads = commitment.execution.stage_threads.get(stage) or setting.threads
        for step, output in _recorded_outputs(store, graph, stage, stages[stage].evidence):
            executor.carry(step, output, stage, commitment.code, msgspec.structs.replace(setting, threads=threads))


def earlier_code(store: Reader, stages: Mapping[str, FinishedStage]) -> dict[str, Link]:
    """Gives the source that these stages ran, by code id."""
    sources = [store.load(it.commitment, Commitment).source or {} for it in stages.values()]
    return {id: link for source in sources for id, link in source.items()}


def measure_again(
    graph: StudyGraph, executor: Executor, stages: Mapping[str, FinishedStage]
) -> Iterator[RecordedFinding]:
    """Decodes and scores here what these stages recorded. A caller that stops at a failed decoding scores nothing."""
    store = executor.workspace.store
    envelopes, owed = built_envelopes(store, stages), list(findings_owed_at_move(store, graph.protocol, stages))
    if envelopes:
        errors = executor.load(graph.decoding("moved/decode", envelopes), Measured).errors[DECODES]
        yield from (RecordedFinding(check, it, max(errors[it]), most) for check, it, most in owed if check == DECODES)
    scored = [it for it in owed if it[0] != DECODES]
    steps = [graph.teacher_score() if name == TEACHER else graph.score(name, "moved/score") for _, name, _ in scored]
    for (check, name, allowed), link in zip(scored, executor.outputs(steps), strict=True):
        found = store.load(link, Losses).kl
        recorded = [0.0] * len(found) if name == TEACHER else executor.load(graph.score(name), Losses).kl
        yield RecordedFinding(check, name, fmean(abs(a - b) for a, b in zip(found, recorded, strict=True)), allowed)


def _recorded_outputs(store: Reader, graph: StudyGraph, stage: str, evidence: Link) -> Iterator[tuple[Step, Link]]:
    """Yields each step whose output the evidence holds, after its inputs."""
    if stage == "inputs":
        windows = store.load(evidence, Inputs).windows
        yield from ((step, windows[id]) for id, step in graph.windows.items() if isinstance(step, Step))
    elif stage == "teacher":
        teacher = store.load(evidence, Teacher)
        yield from ((graph.weights, teacher.weights), (graph.targets, teacher.targets))
    elif stage in ("bases", "repairs"):
        built = store.load(evidence, Built)
        for name in (it for it in graph.envelopes if it in built.envelopes):
            if name in built.checkpoints:
                yield graph.checkpoints[name], built.checkpoints[name]
            yield graph.envelopes[name], built.envelopes[name]
    elif stage == "selection":
        candidates = store.load(evidence, Catalog).candidates
        yield from ((graph.score(it.name), it.losses) for it in candidates if it.alias_of is None)
