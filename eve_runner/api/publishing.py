"""The typed calls of `eve report`, `attest`, `release` and `archive`. None loads torch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from eve_runner.runs.arguments import PathName, Where, existing_paths, find_pair, find_run, open_store
from eve_store import Ref, Store, one_ref

if TYPE_CHECKING:
    from eve_runner.release.archiving import Archived
    from eve_runner.release.attestations import Attested
    from eve_runner.release.packaging import Release
    from eve_runner.report.writing import WrittenReport


def write_report(
    ref: str,
    directory: PathName,
    *,
    other: str | None = None,
    store: Where = None,
    against: str | None = None,
    csv: bool = False,
) -> WrittenReport:
    """Write a run's page and PDF to a new directory, comparing it with the run `other` if one is given."""
    from eve_runner.report import writing

    source = open_store(store)
    _, link, second = (*find_run(source, ref), None) if other is None else find_pair(source, ref, other)
    return writing.write_report(writing.compose(source, link, second, against=against), Path(directory), csv)


def attest_review(ref: str, pdf: PathName, reviewer: str, *, store: Where = None) -> Attested:
    """Record that `reviewer` looked at every page of this PDF. Nothing else in Eve makes that statement."""
    from eve_runner.release.attestations import record_review

    source = open_store(store)
    return record_review(source, find_run(source, ref)[1], Path(pdf), reviewer)


def attest_tests(ref: str, command: str | Sequence[str], *, store: Where = None, echo: bool = False) -> Attested:
    """Run a test command, with no shell, and record how it ended. `echo` copies its output to standard error."""
    from eve_runner.release.attestations import record_tests

    source = open_store(store)
    return record_tests(source, find_run(source, ref)[1], command, echo)


def write_release(
    ref: str,
    directory: PathName,
    *,
    store: Where = None,
    pdf: PathName | None = None,
    allow: Sequence[str] = (),
    include_weights: bool = False,
    include_plugins: bool = False,
    key: PathName | None = None,
    passphrase: str | None = None,
) -> Release:
    """Write `release.zip` and its PDF to a new directory, or raise ReleaseRefused.

    The PDF is by default the file last reviewed. Text in `allow` is not taken for a path or a host name.
    `include_weights` adds the envelopes of a study's winners, and `include_plugins` the source of the run's plugins.
    `key` is an Ed25519 private key that signs the release's id, and so every member.
    """
    from eve_runner.release.packaging import Choices, release

    source = open_store(store)
    choices = Choices(_path(pdf), allow, include_weights, include_plugins, _path(key), passphrase)
    return release(source, _run_ref(source, ref), Path(directory), choices)


def check_release(
    ref: str,
    directory: PathName | None = None,
    *,
    store: Where = None,
    pdf: PathName | None = None,
    allow: Sequence[str] = (),
    include_weights: bool = False,
    include_plugins: bool = False,
    key: PathName | None = None,
    passphrase: str | None = None,
) -> Release:
    """Make every check of a release, and write nothing. A release that `directory` holds must still be current."""
    from eve_runner.release.packaging import Choices, rehearse

    source = open_store(store)
    choices = Choices(_path(pdf), allow, include_weights, include_plugins, _path(key), passphrase)
    return rehearse(source, _run_ref(source, ref), _path(directory), choices)


def write_archive(ref: str, path: PathName, *, store: Where = None, inputs: Sequence[PathName] = ()) -> Archived:
    """Write one private pack from which the run can be verified and exported with no network and no plugin."""
    from eve_runner.release.archiving import archive

    source = open_store(store)
    return archive(source, _run_ref(source, ref), Path(path), existing_paths(inputs))


def _run_ref(store: Store, ref: str) -> Ref:
    find_run(store, ref)
    return one_ref(store, ref)


def _path(location: PathName | None) -> Path | None:
    return None if location is None else Path(location)
