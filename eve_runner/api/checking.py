"""The typed calls of `eve audit` and `eve reproduce`, which measure a recorded run again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from eve_runner.errors import EveError, InputsMissing
from eve_runner.graph.progress import Progress
from eve_runner.runs.arguments import PathName, Where, existing_paths, find_receipt, find_run, open_store
from eve_runner.runs.kind import RunKind
from eve_runner.runs.registry import is_known
from eve_store import Link, Store

if TYPE_CHECKING:
    from eve_runner.runs.audit.auditor import Auditor
    from eve_runner.runs.audit.findings import AuditReport
    from eve_runner.runs.outcomes import Reproduction


def audit(
    ref: PathName,
    *,
    store: Where = None,
    inputs: Sequence[PathName] = (),
    seed: int | None = None,
    whole: bool = False,
    tolerances: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> AuditReport:
    """Verify a run, and measure its main figures and a random sample of the others again. Writes to no store.

    `ref` may be the path of a pack or a release. `inputs` are files, folders, plugins, withheld envelopes, and packs
    or releases of the runs that this one rests on, all matched by their content. `seed` repeats an earlier sample,
    and `whole` takes everything.
    """
    from eve_runner.release.importing import held_run, import_given, import_run, lend_beneath
    from eve_runner.runs.joined_store import JoinedStore

    own, given = open_store(store), existing_paths(inputs)
    with ExitStack() as stack:
        imported, is_file = Store(stack.enter_context(TemporaryDirectory(prefix="eve-audit-"))), _is_file(ref)
        source, ref = (imported, import_run(imported, Path(ref), given, stack)) if is_file else (own, str(ref))
        _check_arguments(seed, tolerances)
        kind, link, _ = stack.enter_context(_verified(source, ref, given, f"{ref} fails its audit", is_file))
        beneath = kind.rests_on(source, link)
        import_given(imported, beneath, given, stack)
        if any(held_run(other := own if is_file else imported, id) for id in beneath):
            source = JoinedStore(source, other)
        auditor = stack.enter_context(_auditor(source, given, seed, whole, tolerances, progress))
        lend_beneath(auditor.store, beneath, given)
        return kind.audit(auditor, link)


def reproduce(
    ref: PathName,
    *,
    store: Where = None,
    inputs: Sequence[PathName] = (),
    execution: Mapping[str, Any] | None = None,
    tolerances: Mapping[str, Any] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = False,
) -> Reproduction:
    """Verify a run, run it again without the memo, and grade the outcome.

    `ref` may be the path of a release. `inputs` are as for `audit`.
    `execution` changes keys of the recorded `[execution]`, such as `{"device": "cpu"}`.
    """
    import msgspec

    from eve_runner.graph.dask.client import open_workers
    from eve_runner.release.importing import import_given, import_with_weights, lend_beneath
    from eve_runner.runs.reproduction import reproduce_run
    from eve_runner.runs.verdicts import inputs_differ

    source, given = open_store(store), existing_paths(inputs)
    with ExitStack() as stack:
        ref = import_with_weights(source, Path(ref), given, stack) if _is_file(ref) else str(ref)
        _check_arguments(None, tolerances)
        try:
            kind, link, notes = stack.enter_context(_verified(source, ref, given, f"{ref} is not reproduced"))
            beneath = kind.rests_on(source, link)
            stack.enter_context(source.hold())
            import_given(source, beneath, given, stack)
            lend_beneath(source, beneath, given)
        except InputsMissing as error:
            return inputs_differ(error)
        auditor = stack.enter_context(_auditor(source, given, None, False, tolerances, progress))
        auditor.progress.say(f"reproducing {ref}")
        pool = stack.enter_context(open_workers(workers, cluster))
        outcome = reproduce_run(kind, auditor, link, execution or {}, pool)
        return msgspec.structs.replace(outcome, reasons=[*notes, *outcome.reasons])


def _is_file(ref: PathName) -> bool:
    return not isinstance(ref, str) or Path(ref).is_file() or ref.endswith((".zip", ".pack", ".evepack"))


@contextmanager
def _verified(
    store: Store, ref: str, given: list[Path], refusal: str, is_verified: bool = False
) -> Iterator[tuple[RunKind, Link, list[str]]]:
    """Verifies a run and lends it its plugins. Gives its kind, its receipt and the notes on those plugins."""
    from eve_runner.runs.plugins import plugins_of
    from eve_store import require_verified, verify

    link = find_receipt(store, ref)
    was_known = is_known(store, link)
    if not is_verified:
        require_verified(verify(store, ref), refusal)
    with plugins_of(store, link, given) as notes:
        kind, _ = find_run(store, ref)
        if not was_known:  # the kind came with a lent plugin, so its own checks have not been made yet
            require_verified(verify(store, ref), refusal)
        yield kind, link, notes


def _check_arguments(seed: int | None, tolerances: Mapping[str, Any] | None) -> None:
    from eve_runner.runs.audit.tolerances import read_tolerances

    read_tolerances(tolerances or {})
    if seed is not None and seed < 0:
        raise EveError(f"the seed of a sample cannot be negative, as {seed} is")


@contextmanager
def _auditor(
    store: Store, given: list[Path], seed: int | None, whole: bool, tolerances: Mapping[str, Any] | None, shown: bool
) -> Iterator[Auditor]:
    from eve_runner.inputs.pins import hashing_once
    from eve_runner.runs.audit.auditor import Auditor
    from eve_runner.runs.audit.sample import AuditSample
    from eve_runner.runs.audit.scratch import Scratch

    with TemporaryDirectory(prefix="eve-audit-") as folder, closing(Progress(shown)) as progress, hashing_once():
        yield Auditor(Scratch(Path(folder), store), given, AuditSample(seed, whole), tolerances or {}, progress)
