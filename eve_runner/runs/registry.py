"""Finds the kind of a spec or of a run among the installed plugins."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import entry_points

from eve_plugins import installed
from eve_plugins.errors import PluginError, suggest
from eve_plugins.hookspecs import GROUP
from eve_plugins.registry import Registry
from eve_runner.errors import EveError, SpecError
from eve_runner.runs.kind import RunKind
from eve_runner.runs.receipt import unversioned
from eve_runner.spec.reading import SpecDocument
from eve_store import Link, Reader


class UnknownKind(EveError):
    """No installed plugin provides the kind of a run."""


def run_kinds() -> Iterator[RunKind]:
    """Yields Eve's own first, so that finding one of them loads no other plugin, and none can take their place."""
    own = [it.value for it in _own().provided]
    yield from own
    others = [it.value for it in installed().provided if it.kind == "run" and it.package != "eve_runner"]
    claims = Counter(claim for it in (*own, *others) for claim in {it.name, unversioned(it.receipt), *it.schemas})
    for claim, count in claims.items():
        if count > 1:
            raise PluginError(f"{claim!r} is claimed by more than one kind of run; uninstall a plugin that claims it")
    yield from others


def kind_of_spec(document: SpecDocument) -> RunKind:
    schema = document.table.get("schema")
    if kind := next((it for it in run_kinds() if schema in it.schemas), None):
        return kind
    problem = "is required" if schema is None else f"unknown value {schema!r}"
    known = [name for it in run_kinds() for name in it.schemas]
    raise SpecError("schema", f"{problem}; {suggest(str(schema or ''), known)}{installed().failures()}")


def kind_of_run(store: Reader, link: Link) -> RunKind:
    """Goes by the receipt's tag without its version, so that a changed version escapes no check."""
    tag = store.kind(link)
    if kind := next((it for it in run_kinds() if unversioned(it.receipt) == unversioned(tag)), None):
        return kind
    raise UnknownKind(
        f"no installed plugin provides the kind of run whose receipts are {tag}; "
        f"install it, or name its file in EVE_PLUGINS{installed().failures()}"
    )


def is_known(store: Reader, link: Link) -> bool:
    try:
        kind_of_run(store, link)
    except UnknownKind:
        return False
    return True


@cache
def _own() -> Registry:
    return Registry(it for it in entry_points(group=GROUP) if fnmatchcase(it.module, "eve_runner.*.kind"))
