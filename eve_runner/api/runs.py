"""Gives the typed calls that check, run and read a run of any kind. None loads torch unless it uses it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eve_runner.graph.progress import Progress
from eve_runner.runs.arguments import PathName, Spec, Where, existing_paths, find_pair, find_run, open_spec, open_store

if TYPE_CHECKING:
    from eve_runner.graph.dask.client import Workers
    from eve_runner.runs.outcomes import Comparison, Export, Plan, Printable, Run, Validation


def validate(spec: Spec) -> Validation:
    """Check a spec, and list the defaults that it takes. Opens no model and no data."""
    kind, document = open_spec(spec)
    return kind.validate(document)


def plan(spec: Spec, *, store: Where = None, replication: str | None = None) -> Plan:
    """List the steps, which of them are cached, and the disk and memory needed. Runs no model and writes nothing."""
    from eve_runner.runs.running import executor_for

    (kind, document), source = open_spec(spec), open_store(store)
    options = kind.accept(replication=replication)
    resolved = kind.resolve(document, source, None)
    return kind.plan(resolved, executor_for(resolved, source, Progress(shown=False)), **options)


def run(
    spec: Spec,
    *,
    store: Where = None,
    replication: str | None = None,
    resume: bool = False,
    until: str | None = None,
    freeze_id: str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> Run:
    """Run a spec of any kind into the store. `replication`, `until` and `freeze_id` are for studies.

    The steps run in this process, or on so many local `workers`, or on the Dask `cluster` at an address.
    """
    from eve_runner.runs.running import executor_for

    (kind, document), source = open_spec(spec), open_store(store)
    options = kind.accept(replication=replication, resume=resume or None, until=until, freeze_id=freeze_id)
    with computing(progress, workers, cluster) as (shown, pool):
        resolved = kind.resolve(document, source, None)
        return kind.run(resolved, executor_for(resolved, source, shown, pool), **options)


def inspect(ref: str, *, store: Where = None, against: str | None = None) -> Printable:
    """Give a run's figures. For a study, every difference is taken from the candidate or role `against`."""
    source = open_store(store)
    kind, link = find_run(source, ref)
    return kind.inspect(source, link, **kind.accept(against=against))


def export(
    ref: str,
    directory: PathName,
    *,
    store: Where = None,
    candidate: str | None = None,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
    inputs: Sequence[PathName] = (),
) -> Export:
    """Write a run's records and captures, or a study's `candidate` as a model, to a new directory.

    `format` names an export format, by default `dense`, and `options` are that format's.
    """
    source = open_store(store)
    kind, link = find_run(source, ref)
    chosen = kind.accept(candidate=candidate, format=format, option=options or None)
    return kind.export(source, link, Path(directory), existing_paths(inputs), **chosen)


def compare(left: str, right: str, *, store: Where = None) -> Comparison:
    """Say whether two runs asked the same question and got the same bits, and the first step at which they part."""
    source = open_store(store)
    kind, first, second = find_pair(source, left, right)
    return kind.compare(source, first, second)


@contextmanager
def computing(progress: bool, workers: int | None, cluster: str | None) -> Iterator[tuple[Progress, Workers | None]]:
    from eve_runner.graph.dask.client import open_workers

    with closing(Progress(progress)) as shown, open_workers(workers, cluster) as pool:
        yield shown, pool
