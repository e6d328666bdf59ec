"""The part of a receipt that says how a run came about, none of which reaches its protocol or result."""

import platform
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from eve_runner.graph.code import OWN_PACKAGES, code_ids, source_files
from eve_runner.inputs.pins import Source
from eve_runner.spec.reading import Default
from eve_store import Link, Record, Transaction


class Package(Record, tag="eve.package.v1", frozen=True):
    """The source of a package that computed something."""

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
    spec_text: Link | None
    """Private, since comments and paths are in it. None for a spec given as a Python object."""
    host: Link

    @property
    def needed_sources(self) -> dict[str, Source]:
        """To run it again. The rows of an experiment's inputs file are in its recorded spec, so that file is not."""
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
        packages={package: _put_package(tx, package) for package in code_ids(packages)},
        spec_text=None if spec_text is None else tx.put_bytes(spec_text.encode()).as_private(),
        host=tx.put_record(host).as_private(),
    )
    return tx.put_record(provenance)


def _peak_memory() -> int:
    """0 on Windows, which has no `resource`."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _put_package(tx: Transaction, package: str) -> Link:
    link = tx.put_record(Package(files={name: tx.put_bytes(data) for name, data in source_files(package).items()}))
    return link if package in OWN_PACKAGES else link.as_private()
