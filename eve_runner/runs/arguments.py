"""Turns what the calls accept for a spec, a store, a run and a path into the thing itself."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from eve_runner.errors import EveError
from eve_runner.runs.kind import RunKind
from eve_runner.runs.receipt import is_receipt
from eve_runner.runs.registry import kind_of_run, kind_of_spec
from eve_runner.spec.reading import SpecDocument, read_document
from eve_store import Link, Store

PathName: TypeAlias = str | PathLike[str]
Spec: TypeAlias = PathName | Mapping[str, Any]
"""A TOML file, or the same table as a dict, whose paths then start at the working directory."""
Where: TypeAlias = Store | PathName | None
"""A store. None is EVE_STORE, else the nearest `.eve` upward."""


def open_spec(spec: Spec) -> tuple[RunKind, SpecDocument]:
    document = SpecDocument(dict(spec), None, Path.cwd()) if isinstance(spec, Mapping) else read_document(Path(spec))
    return kind_of_spec(document), document


def open_store(store: Where) -> Store:
    return store if isinstance(store, Store) else Store.find(None if store is None else Path(store))


def find_receipt(store: Store, ref: str) -> Link:
    link = store.resolve(ref)
    if not is_receipt(store, link):
        raise EveError(
            f"{ref} is not a run that this Eve reads, but {store.kind(link)}; `eve-store refs runs/` lists the runs"
        )
    return link


def find_run(store: Store, ref: str) -> tuple[RunKind, Link]:
    link = find_receipt(store, ref)
    kind = kind_of_run(store, link)
    if (tag := store.kind(link)) != kind.receipt:
        raise EveError(f"{ref} is not a run that this Eve reads, but {tag}; it reads {kind.receipt}")
    return kind, link


def find_pair(store: Store, left: str, right: str) -> tuple[RunKind, Link, Link]:
    (kind, first), (other, second) = find_run(store, left), find_run(store, right)
    if kind.name != other.name:
        raise EveError(f"{left} ({kind.name}) cannot be compared with {right} ({other.name}), a run of another kind")
    return kind, first, second


def existing_paths(inputs: Sequence[PathName]) -> list[Path]:
    paths = [Path(place) for place in inputs]
    for path in paths:
        if not path.exists():
            raise EveError(f"the input {path} does not exist")
    return paths
