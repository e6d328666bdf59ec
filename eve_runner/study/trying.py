"""The daily loop: a study as far as its selection, with no journal, no ref and no fresh data."""

import msgspec

from eve_runner import text
from eve_runner.graph.executor import Executor
from eve_runner.study import selection, stages, summary
from eve_runner.study.records import Choice, Evaluation, Weights
from eve_runner.study.resolution import Study
from eve_runner.study.steps import StudyGraph
from eve_store import Record, Store


class Tried(Record, tag="eve.study-try.v1", frozen=True):
    """Kept in the memo, for the next try to stand beside."""

    candidates: list[summary.Row]


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    development_in_sample: bool
    roles: dict[str, str | None]
    choices: list[Choice]
    against: str
    candidates: list[summary.Row]
    previous: list[summary.Row]
    """The candidates of the last try of this name, if the memo still holds it."""
    computed: int
    reused: int

    def text(self) -> str:
        before = {row.name: (row.bytes, row.development_kl) for row in self.previous}
        development = "dev KL (in-sample)" if self.development_in_sample else "dev KL"
        header = ("candidate", "bytes", "target bits", "model bits", "train KL", development)
        rows = [
            (
                *(it.name, it.bytes, it.bits_per_weight, it.model_bits_per_weight, it.train_kl, it.development_kl),
                None if it.name == self.against else it.development_difference.text(),
                *before.get(it.name, (None, None)),
                summary.note(it, self.roles),
            )
            for it in self.candidates
        ]
        difference = f"less {self.against}'s [{summary.CONFIDENCE:.0%}]"
        table = text.table((*header, difference, "bytes before", "dev KL before", ""), rows)
        steps = text.fields(steps=f"{self.computed} computed, {self.reused} reused")
        return "\n\n".join(filter(None, [table, summary.choices_text(self.choices), steps]))


def try_study(study: Study, executor: Executor) -> Trial:
    store, protocol = executor.workspace.store, study.protocol
    with store.hold():
        graph = StudyGraph(
            protocol, study.pinned, study.spec.execution, stages.store_windows(store, study), replication=""
        )
        executor.expect(stages.foreseen(graph, executor, evaluated=False))
        work = stages.Stages(study, graph, executor)
        work.inputs()
        catalog = work.selection()
        against = selection.selected(catalog)[0]
        rows = summary.rows(store, protocol, executor.load(graph.weights, Weights), catalog, Evaluation({}), against)
    reused = [step.reused for step in executor.trace().steps]
    return Trial(
        name=study.spec.study.name,
        development_in_sample=protocol.calibration.base_fit == "all",
        roles=catalog.roles,
        choices=catalog.choices,
        against=against,
        candidates=rows,
        previous=_exchange(store, f"try/{study.spec.study.name}", Tried(rows)),
        computed=reused.count(False),
        reused=reused.count(True),
    )


def _exchange(store: Store, key: str, tried: Tried) -> list[summary.Row]:
    link = store.memo.get(key)
    previous = store.load(link, Tried).candidates if link else []
    store.memo.forget(key)
    with store.transaction() as tx:
        tx.remember(key, tx.put_record(tried))
    return previous
