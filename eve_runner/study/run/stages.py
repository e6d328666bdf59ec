"""The work of each stage, as the evidence that it ends with. Journals are the caller's business."""

from collections.abc import Mapping
from typing import Any

from eve_runner.graph.code import Scope, code_ids
from eve_runner.graph.executor import Executor
from eve_runner.graph.step import Step
from eve_runner.hardware.environment import thread_count
from eve_runner.spec.tables import require_pin
from eve_runner.study.records import selection
from eve_runner.study.records.findings import findings_owed, overall
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import (
    Audit,
    Built,
    Catalog,
    Evaluation,
    Freeze,
    FreshTeacher,
    Inputs,
    Measured,
    RecordedFinding,
    Teacher,
    Weights,
    Window,
    WindowLosses,
)
from eve_runner.study.records.windows import put_window
from eve_runner.study.spec.tables import STAGES
from eve_runner.study.steps.graph import StudyGraph
from eve_runner.study.steps.resolution import Study, refuse_overlap
from eve_store import Link, Store, link_to

COMMITTED: Scope = ("eve_runner/study/operations/*", "eve_runner/study/steps/*", "eve_runner/study/run/stages.py")
"""The code that a commitment and a freeze bind: the steps, their wiring, and what makes evidence of their outputs."""


def store_windows(store: Store, study: Study) -> dict[str, Link]:
    with store.transaction() as tx:
        return {id: tx.put_record(put_window(tx, cut.tokens, public=False)) for id, cut in study.cuts.items()}


def foreseen(graph: StudyGraph, executor: Executor, evaluated: bool) -> list[Step]:
    """Lists every step, as far as can be told without computing one.

    An epoch zero that is still to be built is taken for an alias of its base, and each role for one more to audit.
    """
    protocol, store = graph.protocol, executor.workspace.store
    built = {name: link for name, step in graph.envelopes.items() if (link := executor.cached(step))}
    original = selection.originals(store, built)
    entries = protocol.entries()
    distinct = [it.name for it in entries if (original[it.name] == it.name if it.name in built else it.epoch != 0)]
    losses = {name: link for name in distinct if (link := executor.cached(graph.score(name)))}
    if evaluated:
        if len(built) == len(graph.envelopes) and len(losses) == len(distinct):
            audit_steps(graph, selection.build_catalog(store, protocol, built, losses))
        else:
            guessed = distinct[: max(1, len(protocol.roles))]
            graph.audits(graph.targets, graph.envelopes, {name: graph.score(name) for name in guessed})
        for terms in protocol.fresh:
            for name in distinct:
                graph.evaluation(terms, name)
    return list(graph.steps.values())


def step_counts(executor: Executor, reused: int = 0) -> dict[str, Any]:
    steps = executor.trace().steps
    return {"computed": sum(not step.reused for step in steps), "reused": reused + sum(step.reused for step in steps)}


def audit_steps(graph: StudyGraph, catalog: Catalog) -> list[Step]:
    scores = {name: graph.score(catalog.by_name[name].alias_of or name) for name in selection.selected(catalog)}
    return graph.audits(graph.targets, graph.envelopes, scores)


def audit(protocol: StudyProtocol, catalog: Catalog, executor: Executor, steps: list[Step]) -> Audit:
    """Gathers the findings of the checks that these steps make."""
    parts = [executor.workspace.store.load(link, Measured).errors for link in executor.outputs(steps)]
    findings = []
    for check, subject, allowed in findings_owed(protocol, catalog):
        if errors := [error for part in parts if check in part for error in part[check][subject]]:
            findings.append(RecordedFinding(check, subject, overall(check, errors), allowed))
    return Audit(findings)


class Stages:
    def __init__(self, study: Study, graph: StudyGraph, executor: Executor) -> None:
        self._study, self._graph, self._executor = study, graph, executor
        self._protocol, self._store = study.protocol, executor.workspace.store

    def inputs(self) -> Inputs:
        """Loads the model and checks every pin, so it comes before any journal."""
        study = self._study
        weights = self._executor.load(self._graph.weights, Weights)
        for name, expected in study.spec.target.expected_sha256.items():
            require_pin(f'target.expected_sha256."{name}"', "the weight's SHA-256", expected, weights.sha256[name])
        given = {id: it for id, it in self._graph.windows.items() if isinstance(it, Link)}
        links = given | self._outputs({id: it for id, it in self._graph.windows.items() if isinstance(it, Step)})
        if len(study.cuts) < len(links):
            windows = {id: self._store.load(link, Window) for id, link in links.items()}
            for id, field in study.fields.items():
                expected = study.spec.windows[field].expected_sha256
                require_pin(f"{field}.expected_sha256", "the tokens' SHA-256", expected, windows[id].sha256)
            refuse_overlap(study, {id: self._store.read_array(window.tokens) for id, window in windows.items()})
        return Inputs(links, {id: cut.text for id, cut in study.cuts.items()})

    def teacher(self) -> Teacher:
        outputs = self._outputs({"targets": self._graph.targets, **self._graph.statistics})
        targets, weights = outputs.pop("targets"), self._executor.output(self._graph.weights)
        return Teacher(targets=targets, weights=weights, statistics={name: it.id for name, it in outputs.items()})

    def bases(self) -> Built:
        return Built(self._outputs({base.id: self._graph.envelopes[base.id] for base in self._protocol.bases}), {})

    def repairs(self) -> Built:
        envelopes = self._outputs({name: self._graph.envelopes[name] for name in self._graph.checkpoints})
        return Built(envelopes, self._outputs(self._graph.checkpoints))

    def selection(self) -> Catalog:
        envelopes = self._outputs(self._graph.envelopes)
        distinct = dict.fromkeys(selection.originals(self._store, envelopes).values())
        losses = self._outputs({name: self._graph.score(name) for name in distinct})
        return selection.build_catalog(self._store, self._protocol, envelopes, losses)

    def freeze(self, inputs: Inputs, catalog: Catalog) -> Freeze:
        return Freeze(
            protocol=link_to(self._protocol),
            catalog=link_to(catalog),
            roles=catalog.roles,
            bytes={candidate.name: candidate.bytes for candidate in catalog.candidates},
            tokens={id: self._store.load(link, Window).sha256 for id, link in inputs.windows.items()},
            code=code_ids(COMMITTED, self._study.packages),
            threads={stage: thread_count(self._graph.threads(stage)) for stage in STAGES},
        )

    def evaluate(self, catalog: Catalog) -> Evaluation:
        distinct = [candidate.name for candidate in catalog.candidates if candidate.alias_of is None]
        fresh, windows = self._protocol.fresh, {}
        # Asked for together, so that no window waits for another.
        self._executor.outputs(self._graph.evaluation(terms, name) for terms in fresh for name in distinct)
        for terms in fresh:
            losses = self._outputs({name: self._graph.evaluation(terms, name) for name in distinct})
            teacher = self._executor.load(self._graph.fresh_teacher(terms), FreshTeacher).losses
            windows[terms.id] = WindowLosses(
                teacher, {it.name: losses[it.alias_of or it.name] for it in catalog.candidates}
            )
        return Evaluation(windows)

    def _outputs(self, steps: Mapping[str, Step]) -> dict[str, Link]:
        return dict(zip(steps, self._executor.outputs(steps.values()), strict=True))
