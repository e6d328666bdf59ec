"""The part of a receipt that says how a run came about, none of which reaches its protocol or result."""

import platform
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from msgspec import UNSET, UnsetType

from eve_runner.graph.code import OWN_PACKAGES, Scope, code_ids, computing_files, source_files, step_scopes
from eve_runner.inputs.pins import Source
from eve_runner.spec.reading import Default
from eve_store import Link, Record, Transaction


class Package(Record, tag="eve.package.v1", frozen=True):
    """The source of a package, or of the part of it that computes."""

    files: dict[str, Link]


class Host(Record, tag="eve.host.v1", frozen=True):
    """Private: the machine's name, and the absolute path behind each field of the spec that holds one."""

    name: str
    paths: dict[str, str]


class Provenance(Record, tag="eve.provenance.v1", frozen=True):
    eve: str
    python: str
    started: str
    finished: str
    peak_memory: int
    sources: dict[str, Source]
    """By the field of the spec that names each."""
    defaults: list[Default]
    packages: dict[str, Link]
    """The whole source of each."""
    spec_text: Link | None
    """Private, since comments and paths are in it. None for a spec given as a Python object."""
    host: Link
    code: dict[str, Link] | UnsetType = UNSET
    """By code id, the parts of Eve's own packages on which steps are keyed. Unset where they were keyed on all."""
    earlier_code: dict[str, Link] | UnsetType = UNSET
    """By code id, the source under the steps that a run carried over when it moved."""

    @property
    def needed_sources(self) -> dict[str, Source]:
        """Gives the sources that it takes to run again.

        An experiment's recorded spec holds the rows of its inputs file.
        """
        return {field: source for field, source in self.sources.items() if not field.startswith("inputs[")}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def put_provenance(
    tx: Transaction,
    *,
    started: str,
    sources: Mapping[str, Source],
    defaults: Iterable[Default],
    packages: Iterable[str],
    spec_text: str | None,
    paths: Mapping[str, Path],
    earlier_code: Mapping[str, Link] | None = None,
) -> Link:
    host = Host(name=platform.node(), paths={field: str(path) for field, path in paths.items()})
    provenance = Provenance(
        eve=version("eve"),
        python=platform.python_version(),
        started=started,
        finished=now(),
        peak_memory=_peak_memory(),
        sources=dict(sources),
        defaults=list(defaults),
        packages={it: _put_package(tx, it, source_files(it)) for it in sorted({*OWN_PACKAGES, *packages})},
        code={id: link for scope in step_scopes() for id, link in put_code(tx, scope, ()).items()},
        earlier_code=dict(earlier_code or {}) or UNSET,
        spec_text=None if spec_text is None else tx.put_bytes(spec_text.encode()).as_private(),
        host=tx.put_record(host).as_private(),
    )
    return tx.put_record(provenance)


def put_code(tx: Transaction, scope: Scope, packages: Iterable[str]) -> dict[str, Link]:
    """Stores the files behind each of the `code_ids`, and gives them by that id."""
    return {id: _put_package(tx, it, computing_files(it, scope)) for it, id in code_ids(scope, packages).items()}


def _peak_memory() -> int:
    """Gives the peak in bytes, or 0 on Windows, which has no `resource`."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _put_package(tx: Transaction, package: str, files: Mapping[str, bytes]) -> Link:
    link = tx.put_record(Package(files={name: tx.put_bytes(data) for name, data in files.items()}))
    return link if package in OWN_PACKAGES else link.as_private()
