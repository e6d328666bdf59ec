"""What the calls accept for a spec, a store, a run and a path, and turning each into the thing itself."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

from eve_plugins.errors import suggest
from eve_runner.errors import EveError, SpecError
from eve_runner.spec.reading import SpecDocument, read_document
from eve_store import Link, Store

PathName: TypeAlias = str | PathLike[str]
Spec: TypeAlias = PathName | Mapping[str, Any]
"""A TOML file, or the same table as a dict, whose paths then start at the working directory."""
Where: TypeAlias = Store | PathName | None
"""A store. None is EVE_STORE, else the nearest `.eve` upward."""
KindName: TypeAlias = Literal["study", "experiment"]

SCHEMAS: dict[str, KindName] = {
    "eve.study.v1": "study",
    "eve.experiment.v1": "experiment",
    "ember.experiment.v1": "experiment",
}
RECEIPTS: dict[str, KindName] = {"eve.study-receipt.v1": "study", "eve.experiment-receipt.v1": "experiment"}


def open_spec(spec: Spec) -> tuple[KindName, SpecDocument]:
    document = SpecDocument(dict(spec), None, Path.cwd()) if isinstance(spec, Mapping) else read_document(Path(spec))
    schema = document.table.get("schema")
    if not isinstance(schema, str) or schema not in SCHEMAS:
        problem = "is required" if schema is None else f"unknown value {schema!r}"
        raise SpecError("schema", f"{problem}; {suggest(str(schema or ''), SCHEMAS)}")
    return SCHEMAS[schema], document


def open_store(store: Where) -> Store:
    return store if isinstance(store, Store) else Store.find(None if store is None else Path(store))


def find_run(store: Store, ref: str) -> tuple[KindName, Link]:
    link = store.resolve(ref)
    kind = store.kind(link)
    if kind not in RECEIPTS:
        raise EveError(f"{ref} is not a run that this Eve reads, but {kind}; `eve-store refs runs/` lists the runs")
    return RECEIPTS[kind], link


def find_pair(store: Store, left: str, right: str) -> tuple[KindName, Link, Link]:
    (kind, first), (other_kind, second) = find_run(store, left), find_run(store, right)
    if kind != other_kind:
        raise EveError(f"a study cannot be compared with an experiment: {left} is one, and {right} the other")
    return kind, first, second


def existing_paths(inputs: Sequence[PathName]) -> list[Path]:
    paths = [Path(place) for place in inputs]
    for path in paths:
        if not path.exists():
            raise EveError(f"the input {path} does not exist")
    return paths


def only_for_studies(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise EveError(f"--{name.replace('_', '-')} is for studies, and this is an experiment")
