"""The daily loop: a study as far as its selection, with no journal, no ref and no fresh data."""

import msgspec

from eve_runner import terminal
from eve_runner.graph.executor import Executor
from eve_runner.runs.running import as_closed_as
from eve_runner.study.records.stored import Evaluation, Weights
from eve_runner.study.results import summary
from eve_runner.study.run import stages
from eve_runner.study.run.running import sources_read
from eve_runner.study.steps.graph import StudyGraph
from eve_runner.study.steps.resolution import Study
from eve_store import Record, Store


class Tried(Record, tag="eve.study-try.v1", frozen=True):
    """Kept in the memo, for the next try to stand beside."""

    candidates: list[summary.CandidateRow]


class Trial(summary.Standings, frozen=True, kw_only=True):
    previous: list[summary.CandidateRow]
    """The candidates of the last try of this name, if the memo still holds it."""
    computed: int
    reused: int

    def text(self) -> str:
        previous = {row.name: row for row in self.previous}
        before = [previous.get(row.name) for row in self.candidates]
        columns = self.differences("dev KL", [row.development_difference for row in self.candidates])
        columns["bytes before"] = [row.bytes if row else None for row in before]
        columns["dev KL before"] = [row.development_kl if row else None for row in before]
        steps = terminal.fields(steps=f"{self.computed} computed, {self.reused} reused")
        return "\n\n".join(filter(None, [self.table(columns), self.choices_text(), steps]))


def try_study(study: Study, executor: Executor) -> Trial:
    store, protocol = executor.workspace.store, study.protocol
    with store.hold(), as_closed_as(store, sources_read(study)):
        graph = StudyGraph(
            protocol, study.pinned, study.spec.execution, stages.store_windows(store, study), replication=""
        )
        executor.expect(stages.foreseen(graph, executor, evaluated=False))
        work = stages.Stages(study, graph, executor)
        work.inputs()
        catalog = work.selection()
        weights = executor.load(graph.weights, Weights)
        standings = summary.standings(store, study.spec.study.name, protocol, weights, catalog, Evaluation({}))
        previous = _exchange(store, f"try/{standings.name}", Tried(standings.candidates))
    return Trial(
        **msgspec.structs.asdict(standings),
        previous=previous,
        **stages.step_counts(executor),
    )


def _exchange(store: Store, key: str, tried: Tried) -> list[summary.CandidateRow]:
    link = store.memo.get(key)
    previous = store.load(link, Tried).candidates if link else []
    store.memo.forget(key)
    with store.transaction() as tx:
        tx.remember(key, tx.put_record(tried))
    return previous
