"""`RunKind`: what a kind of run supplies, so that every command works on its runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from eve_plugins.hookspecs import NamedRunKind
from eve_runner.errors import EveError
from eve_runner.runs.receipt import load_receipt

if TYPE_CHECKING:
    from eve_runner.engine.projection import Replacement
    from eve_runner.graph.executor import Executor
    from eve_runner.inputs.model import PinnedModel
    from eve_runner.inputs.pins import FilePin
    from eve_runner.runs.audit.auditor import Auditor
    from eve_runner.runs.audit.findings import AuditReport
    from eve_runner.runs.document import ReportBody
    from eve_runner.runs.outcomes import Comparison, Export, Plan, Printable, Reproduction, Run, Validation
    from eve_runner.runs.secrets import Privacy, Secrets
    from eve_runner.spec.reading import SpecDocument
    from eve_runner.spec.tables import Hardware
    from eve_store import Check, CheckContext, Link, Reader, Record, Report, Store


class Resolved(msgspec.Struct, frozen=True, kw_only=True):
    """A spec with its inputs pinned. A kind subclasses it for whatever else its own callables need."""

    protocol: Record
    seed: int = 0
    model: PinnedModel | None = None
    execution: Hardware | None = None
    """Where the model runs, if there is one."""


class Repetition(NamedTuple):
    """A recorded run and its second run, for the kind to grade."""

    auditor: Auditor
    recorded: Link
    repeated: Link
    ref: str
    """Names the second run."""
    executor: Executor
    """Computed the second run, and still holds its model."""


class DecodedCandidate(NamedTuple):
    name: str
    envelope: Link
    weights: Sequence[Replacement]


class Weights(NamedTuple):
    """How a kind's weights go into a release, and how a reader checks them."""

    files: Callable[[Reader, Link], Iterable[Link]]
    check: Callable[[Reader, Link, Mapping[str, FilePin], Callable[[str], bytes]], str]
    """Takes the members' pins and a function that reads one. Gives a check's detail, or raises CheckFailed."""


def json_spec(store: Reader, link: Link) -> dict[str, Any]:
    """Reads a recorded spec that is stored as the bytes of its JSON."""
    return msgspec.json.decode(store.read_bytes(load_receipt(store, link).spec), type=dict[str, Any])


def _default_privacy(secrets: Secrets) -> Privacy:
    from eve_runner.runs.secrets import Privacy

    return Privacy(secrets)


class RunKind(NamedRunKind, frozen=True, kw_only=True):
    """One kind of run, as the hook `eve_run_kinds` returns it. Each callable imports what it needs when it is called.

    A `Link` among the arguments is a run's receipt. The keyword arguments are those of `options` that the user gave.
    """

    schemas: tuple[str, ...]
    """The values of a spec's `schema` that select this kind."""
    receipt: str
    """The tag of its receipts, of the form `NAME-receipt.vN`, by which `eve-store verify` knows them."""
    options: tuple[str, ...] = ()
    """The options of Eve's calls that it takes, such as `against`. The others are refused."""

    validate: Callable[[SpecDocument], Validation]
    resolve: Callable[[SpecDocument, Store, Link | None], Resolved]
    """Pins the inputs, and writes nothing. It gets a run's receipt if the spec is that run's, to be repeated."""
    plan: Callable[..., Plan]
    """Takes what was resolved, an executor and the options."""
    run: Callable[..., Run]
    """Takes what was resolved, an executor and the options."""

    inspect: Callable[..., Printable]
    """Takes a store, a receipt and the options."""
    compare: Callable[[Reader, Link, Link], Comparison]
    report: Callable[..., ReportBody]
    """Takes a store, a receipt, a second one or None, and the options."""
    export: Callable[..., Export]
    """Takes a store, a receipt, a new directory, the paths given as `inputs`, and the options."""
    spec: Callable[[Reader, Link], dict[str, Any]] = json_spec

    check: Callable[[CheckContext, Link], Iterable[Check]]
    """Gives the checks that `verify` makes besides those of every run."""
    audit: Callable[[Auditor, Link], AuditReport]
    repeat: Callable[[Any, Executor, Link], Run] | None = None
    """Runs a recorded run again, where that is not just `run`."""
    grade: Callable[[Any, Repetition], Reproduction]

    rests_on: Callable[[Reader, Link], Sequence[str]] = lambda store, link: ()
    """Gives the receipt ids of the runs without which this one cannot be run again."""
    lend: Callable[[Store, Link, Sequence[Path]], None] = lambda store, link, given: None
    """Puts into the store those withheld objects of a run that the given paths hold."""

    records: Callable[[Reader, Link], Mapping[str, Link]] = lambda store, link: {}
    """Gives, by name, the records that a release copies besides those of every run."""
    withheld: Callable[[Reader, Link], str | None] = lambda store, link: None
    """Says why nothing of a run can be released, if that is so."""
    requirements: Callable[[Reader, Link], Iterable[Check]] = lambda store, link: ()
    """Gives the checks that a release must pass, for its author and for its readers."""
    author_requirements: Callable[[Report], Iterable[Check]] = lambda verified: ()
    """Gives those that only the author can make, from the report of `verify` in the author's store."""
    privacy: Callable[[Secrets], Privacy] = _default_privacy
    weights: Weights | None = None
    archived: Callable[[Reader, Link], Iterable[DecodedCandidate]] = lambda store, link: ()
    """Gives the candidates that an archive keeps decoded."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9._-]*-receipt\.v[1-9][0-9]*", self.receipt):
            raise EveError(
                f"the receipts of {self.name} need a tag such as 'lab.count-receipt.v1', not {self.receipt!r}"
            )
        if isinstance(self.schemas, str):
            raise EveError(f"the `schemas` of {self.name} must be a tuple: ({self.schemas!r},)")

    def accept(self, **options: Any) -> dict[str, Any]:
        """Gives the options that the user set, and refuses any that this kind does not take."""
        given = {name: value for name, value in options.items() if value is not None}
        for name in given:
            if name not in self.options:
                raise EveError(f"--{name.replace('_', '-')} does not apply to a run of the kind {self.name!r}")
        return given
