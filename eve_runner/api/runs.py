"""One typed call for each command. Each imports only what it needs, so that none pays for torch without using it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from eve_plugins.errors import suggest
from eve_runner.errors import EveError
from eve_runner.graph.progress import Progress
from eve_runner.runs.arguments import (
    PathName,
    Spec,
    Where,
    existing_paths,
    find_pair,
    find_run,
    only_for_studies,
    open_spec,
    open_store,
)

if TYPE_CHECKING:
    from eve_runner.graph.dask.client import Workers
    from eve_runner.runs.outcomes import Comparison, Export, Plan, Printable, Run, Validation
    from eve_runner.study.run.trial import Trial
    from eve_runner.study.spec.tables import Stage

ExportFormatName: TypeAlias = Literal["dense", "compressed-tensors", "eeb1"]

ORIGINAL = "original"


def validate(spec: Spec) -> Validation:
    """Check a spec, and list the defaults that it takes. Opens no model and no data."""
    kind, document = open_spec(spec)
    if kind == "study":
        from eve_runner.study.kind import validate
    else:
        from eve_runner.experiment.kind import validate
    return validate(document)


def plan(spec: Spec, *, store: Where = None, replication: str | None = None) -> Plan:
    """The steps, which of them are cached, and the disk and memory needed. Runs no model and writes nothing."""
    kind, document = open_spec(spec)
    if kind == "study":
        from eve_runner.study import kind as study

        return study.plan(document, open_store(store), ORIGINAL if replication is None else replication)
    from eve_runner.experiment import kind as workflow

    only_for_studies(replication=replication)
    return workflow.plan(document, open_store(store))


def try_study(
    spec: Spec, *, store: Where = None, workers: int | None = None, cluster: str | None = None, progress: bool = False
) -> Trial:
    """A study as far as its selection, with no journal, no ref and no fresh data."""
    from eve_runner.study import kind as workflow

    kind, document = open_spec(spec)
    if kind != "study":
        raise EveError("only a study can be tried; an experiment spends no journal, so just run it")
    with _computing(progress, workers, cluster) as (shown, pool):
        return workflow.trial(document, open_store(store), shown, pool)


def run(
    spec: Spec,
    *,
    store: Where = None,
    replication: str | None = None,
    resume: bool = False,
    until: Stage | None = None,
    freeze_id: str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> Run:
    """Run a study or an experiment into the store. `replication`, `until` and `freeze_id` are for studies.

    The steps run in this process, or on so many local `workers`, or on the Dask `cluster` at an address.
    """
    kind, document = open_spec(spec)
    with _computing(progress, workers, cluster) as (shown, pool):
        if kind == "study":
            from eve_runner.study import kind as study
            from eve_runner.study.run.running import Request
            from eve_runner.study.spec.tables import STAGES

            if until not in (None, *STAGES):
                raise EveError(f"there is no stage {until!r}; {suggest(str(until), STAGES)}")
            request = Request(
                replication=ORIGINAL if replication is None else replication,
                resume=resume,
                until=until or "evaluate",
                freeze_id=freeze_id,
            )
            return study.run(document, open_store(store), shown, request, pool)
        from eve_runner.experiment import kind as workflow

        only_for_studies(replication=replication, until=until, freeze_id=freeze_id)
        return workflow.run(document, open_store(store), shown, pool)


def inspect(ref: str, *, store: Where = None, against: str | None = None) -> Printable:
    """A run's figures. For a study, every difference is taken from the candidate or role `against`."""
    source = open_store(store)
    kind, link = find_run(source, ref)
    if kind == "study":
        from eve_runner.study.results.summary import summarize

        return summarize(source, link, against)
    from eve_runner.experiment import kind as workflow

    only_for_studies(against=against)
    return workflow.inspect(source, link)


def export(
    ref: str,
    directory: PathName,
    *,
    store: Where = None,
    candidate: str | None = None,
    format: ExportFormatName = "dense",
    inputs: Sequence[PathName] = (),
) -> Export:
    """Write a run's records and captures, or a study's `candidate` as a model, to a new directory."""
    if format not in get_args(ExportFormatName):
        raise EveError(f"unknown format {format!r}; {suggest(format, get_args(ExportFormatName))}")
    if candidate is None and format != "dense":
        raise EveError(f"the format {format} is for a study's candidate; name one with --candidate")
    source = open_store(store)
    kind, link = find_run(source, ref)
    if kind == "study":
        from eve_runner.study.export.files import export_candidate, export_records

        if candidate is None:
            return export_records(source, link, Path(directory))
        return export_candidate(source, link, Path(directory), candidate, format, existing_paths(inputs))
    from eve_runner.experiment import kind as workflow

    only_for_studies(candidate=candidate)
    return workflow.export(source, link, Path(directory))


def compare(left: str, right: str, *, store: Where = None) -> Comparison:
    """Whether two runs asked the same question and got the same bits, and the first step at which they part."""
    source = open_store(store)
    kind, first, second = find_pair(source, left, right)
    if kind == "study":
        from eve_runner.study.results.comparison import compare_studies

        return compare_studies(source, first, second)
    from eve_runner.experiment import kind as workflow

    return workflow.compare(source, first, second)


@contextmanager
def _computing(progress: bool, workers: int | None, cluster: str | None) -> Iterator[tuple[Progress, Workers | None]]:
    from eve_runner.graph.dask.client import open_workers

    with closing(Progress(progress)) as shown, open_workers(workers, cluster) as pool:
        yield shown, pool
