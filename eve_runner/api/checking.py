"""The typed calls of `eve audit` and `eve reproduce`, which measure a recorded run again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from eve_runner.errors import EveError, InputsMissing
from eve_runner.graph.progress import Progress
from eve_runner.runs.arguments import RECEIPTS, PathName, Where, existing_paths, find_run, open_store
from eve_store import Store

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

    `ref` may be the path of a pack or a release. `inputs` are files, folders, plugins and withheld envelopes, which
    are matched by their content. `seed` repeats an earlier sample, and `whole` takes everything.
    """
    from eve_runner.runs.plugins import plugins_of
    from eve_store import require_verified, verify

    source, given = open_store(store), existing_paths(inputs)
    with ExitStack() as stack:
        if _is_file(ref):
            source = Store(stack.enter_context(TemporaryDirectory(prefix="eve-audit-")))
            ref = _import(source, Path(ref), given, stack)
            kind, link = find_run(source, ref)
        else:
            kind, link = find_run(source, ref := str(ref))
            require_verified(verify(source, ref), f"{ref} fails its audit")
        auditor = stack.enter_context(_auditor(source, given, seed, whole, tolerances, progress))
        stack.enter_context(plugins_of(source, link, given))
        if kind == "study":
            from eve_runner.study.audit.running import audit_study

            return audit_study(auditor, link)
        from eve_runner.experiment.audit.running import audit_experiment

        return audit_experiment(auditor, link)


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

    `ref` may be the path of a release. `inputs` are files, folders and plugins, which are matched by their content.
    `execution` changes keys of the recorded `[execution]`, such as `{"device": "cpu"}`.
    """
    import msgspec

    from eve_runner.graph.dask.client import open_workers
    from eve_runner.release.opening import import_release, release_weights
    from eve_runner.runs.plugins import plugins_of
    from eve_runner.runs.verdicts import inputs_differ
    from eve_store import require_verified, verify

    source, given = open_store(store), existing_paths(inputs)
    with ExitStack() as stack:
        if _is_file(ref):
            path = Path(ref)
            ref = import_release(source, path)
            given.append(stack.enter_context(release_weights(path)))
        kind, link = find_run(source, ref := str(ref))
        require_verified(verify(source, ref), f"{ref} is not reproduced")
        if kind == "study":
            from eve_runner.study.kind import reproduce as repeat
        else:
            from eve_runner.experiment.kind import reproduce as repeat
        # An experiment is measured again only where its two runs differ, and then nothing is left to chance.
        auditor = stack.enter_context(_auditor(source, given, None, kind != "study", tolerances, progress))
        try:
            notes = stack.enter_context(plugins_of(source, link, given))
        except InputsMissing as error:
            return inputs_differ(error)
        auditor.progress.say(f"reproducing {ref}")
        outcome = repeat(auditor, link, execution or {}, stack.enter_context(open_workers(workers, cluster)))
        return msgspec.structs.replace(outcome, reasons=[*notes, *outcome.reasons])


def _is_file(ref: PathName) -> bool:
    return not isinstance(ref, str) or Path(ref).is_file() or ref.endswith((".zip", ".pack", ".evepack"))


def _import(store: Store, path: Path, given: list[Path], stack: ExitStack) -> str:
    """Verifies the file, and gives the ref of its one run. A release's own envelopes join the `given` paths."""
    from eve_runner.release.opening import import_release, release_weights
    from eve_store import is_pack, unpack

    if not is_pack(path):
        ref = import_release(store, path)
        given.append(stack.enter_context(release_weights(path)))
        return ref
    runs = [name for name in unpack(store, path).refs if store.kind(store.resolve(name)) in RECEIPTS]
    if len(runs) != 1:
        raise EveError(f"{path} holds {len(runs)} runs, not one; `eve-store unpack` it, and audit each by its ref")
    return runs[0]


@contextmanager
def _auditor(
    store: Store, given: list[Path], seed: int | None, whole: bool, tolerances: Mapping[str, Any] | None, shown: bool
) -> Iterator[Auditor]:
    from eve_runner.inputs.pins import hashing_once
    from eve_runner.runs.audit.auditor import Auditor
    from eve_runner.runs.audit.sample import AuditSample
    from eve_runner.runs.audit.scratch import Scratch
    from eve_runner.runs.audit.tolerances import read_tolerances

    read_tolerances(tolerances or {})
    if seed is not None and seed < 0:
        raise EveError(f"the seed of a sample cannot be negative, as {seed} is")
    with TemporaryDirectory(prefix="eve-audit-") as folder, closing(Progress(shown)) as progress, hashing_once():
        yield Auditor(Scratch(Path(folder), store), given, AuditSample(seed, whole), tolerances or {}, progress)
