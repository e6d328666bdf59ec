"""A kind of run that needs no model: the commonest words of some text files."""

from collections import Counter
from typing import Annotated

from msgspec import Meta

from eve_plugins import hookimpl
from eve_runner import Pipeline, PipelineSpec, ResultTable, Step, Table, pipeline_kind, require
from eve_store import Record, run_check


class WordCountSpec(PipelineSpec, frozen=True, kw_only=True):
    texts: Annotated[list[str], Meta(min_length=1)]
    top: Annotated[int, Meta(ge=1)] = 10


class Ranking(Table, frozen=True):
    top: int


class Counts(Record, tag="example.word-counts.v1", frozen=True):
    total: int
    words: list[tuple[str, int]]


def count(job, parameters):
    words = job.store.read_bytes(job.inputs["text"]).decode(errors="replace").lower().split()
    return Counts(len(words), sorted(Counter(words).items()))


def rank(job, parameters):
    parts = [job.load(role, Counts) for role in job.inputs if role.startswith("texts[")]
    merged = sum((Counter(dict(part.words)) for part in parts), Counter())
    return Counts(merged.total(), sorted(merged.items(), key=lambda it: (-it[1], it[0]))[: parameters.top])


def steps(spec, files):
    counted = {field: Step(f"count/{field}", f"{__name__}:count", inputs={"text": it}) for field, it in files.items()}
    return Step("rank", f"{__name__}:rank", Ranking(spec.top), counted)


def tables(store, result):
    counts = store.load(result, Counts)
    rows = [(word, number, number / counts.total) for word, number in counts.words]
    return [ResultTable("words", f"The commonest of {counts.total:,} words.", ("word", "count", "share"), rows)]


def checks(store, result):
    def ranking():
        counts = store.load(result, Counts)
        numbers = [number for _, number in counts.words]
        require(numbers == sorted(numbers, reverse=True), "the words are not in the order of their counts")
        require(sum(numbers) <= counts.total, "the counts exceed the total")
        return f"the {len(numbers)} counts are in order, and within the total"

    yield run_check("ranking", ranking)


WORD_COUNT = Pipeline(
    name="word-count",
    schema="example.word-count.v1",
    receipt="example.word-count-receipt.v1",
    spec=WordCountSpec,
    files=lambda spec: {f"texts[{at}]": path for at, path in enumerate(spec.texts)},
    steps=steps,
    tables=tables,
    checks=checks,
)


@hookimpl
def eve_run_kinds():
    return [pipeline_kind(WORD_COUNT)]
