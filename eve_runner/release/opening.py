"""Checking a release ZIP, offline, and taking its run into a store."""

import tomllib
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import Unpack
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import msgspec

from eve_runner.checks import require
from eve_runner.errors import EveError
from eve_runner.inputs.pins import FilePin, pin_bytes, pin_file, pin_stream
from eve_runner.release import layout
from eve_runner.release.attestations import Review, TestRun
from eve_runner.release.inclusions import check_plugins, check_weights
from eve_runner.release.layout import ATTESTATIONS, INDEX, LIBRARIES, PACK, PLUGINS, SPEC, SUMS, WEIGHTS, Index
from eve_runner.release.requirements import requirements
from eve_runner.report import PDF
from eve_store import (
    Check,
    CheckFailed,
    Options,
    Reader,
    Report,
    Store,
    open_pack,
    run_check,
    unpack,
    verify_pack,
)
from eve_store.names import is_reserved
from eve_store.verification import require_verified

MOST_BYTES = 1 << 30
"""Of the compressed members. The pack and the weights are stored as they are, and so cannot grow when opened."""
_UNREADABLE = (BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


def verify_release(path: Path, **options: Unpack[Options]) -> Report | None:
    """The entry point for `eve_store.openers`. `expect` may also give the release's own id."""
    if not _is_zip(path):
        return None
    try:
        with _opened(path) as release:
            return release.verify(options)
    except CheckFailed as fault:
        return _report([Check("release index", "failed", str(fault), path.name)])


def import_release(store: Store, path: Path) -> str:
    """Gives the ref of the published run. Its own prefix keeps it, and its journals, apart from any replication."""
    report = verify_release(path)
    if report is None:
        raise EveError(f"{path} is not a release; `eve-store unpack` takes a pack or an archive into the store")
    require_verified(report, f"{path} is not reproduced")
    with _opened(path) as release, release.pack() as pack:
        prefix = f"reference/{release.index.receipt[:12]}"
        unpack(store, pack, prefix, expect=release.index.receipt)
        return f"{prefix}/{release.index.ref}"


@contextmanager
def release_weights(path: Path) -> Iterator[Path]:
    """A temporary folder with the envelopes that a release includes, if any, each named by its SHA-256."""
    with _opened(path) as release, TemporaryDirectory(prefix="eve-weights-") as folder:
        for name, pin in release.under(WEIGHTS).items():
            file = Path(folder, "unchecked")
            release.extract(name, file)
            require((found := pin_file(file)) == pin, f"{name} has another length or SHA-256 than the index gives")
            file.replace(file.with_name(f"{found.sha256}.eeb1"))
        yield Path(folder)


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


@contextmanager
def _opened(path: Path) -> Iterator["_Release"]:
    try:
        archive = ZipFile(path)
    except _UNREADABLE as error:
        raise CheckFailed(f"the ZIP is truncated or damaged: {error}") from None
    with archive:
        yield _Release(archive)


class _Release:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        members = archive.infolist()
        require(INDEX in archive.namelist(), f"the ZIP has no {INDEX} at its root, so it is not a release")
        unpacked = sum(it.file_size for it in members if it.compress_type != ZIP_STORED)
        require(unpacked <= MOST_BYTES, f"its members would take {unpacked:,} bytes, past the limit of {MOST_BYTES:,}")
        try:
            self.index_bytes = archive.read(INDEX)
            self.index = msgspec.json.decode(self.index_bytes, type=Index)
        except (msgspec.MsgspecError, *_UNREADABLE) as error:
            raise CheckFailed(f"{INDEX} cannot be read: {error}") from None

    def verify(self, options: Options) -> Report:
        checks = list(self._check_container())
        if any(check.status == "failed" and check.path in (PACK, INDEX) for check in checks):
            return _report(checks)
        expected, id = options.get("expect") or (), pin_bytes(self.index_bytes).sha256
        expected = [expected] if isinstance(expected, str) else expected
        others = [it for it in expected if it.lower() != id]
        if len(others) < len(expected):
            checks.append(Check("expect", "passed", f"{id} is the release itself, and pins every member", INDEX))
        with self.pack() as pack:
            inner = verify_pack(pack, **options | {"expect": others})
            if all(check.name in ("complete", "expect") for check in inner.failures):
                with open_pack(pack) as view:
                    checks += self._check_against(view)
        report = _report([*checks, *inner.checks], options.get("complete", False))
        return msgspec.structs.replace(inner, verdict=report.verdict, checks=report.checks)

    @contextmanager
    def pack(self) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            self.extract(PACK, Path(folder, PACK))
            yield Path(folder, PACK)

    def extract(self, name: str, path: Path) -> None:
        with self.archive.open(name) as member, path.open("wb") as file:
            copyfileobj(member, file)

    def under(self, folder: str) -> dict[str, FilePin]:
        return {name: pin for name, pin in self.index.files.items() if name.startswith(folder)}

    def _check_container(self) -> Iterator[Check]:
        counts, files = Counter(self.archive.namelist()), self.index.files
        listed = {*files, INDEX, SUMS}
        faults = {name: "is in the ZIP and not in its index" for name in counts if name not in listed}
        faults |= {name: "is missing" for name in sorted({*listed, PACK, PDF, SPEC}) if name not in counts}
        faults |= {name: "is in the ZIP more than once" for name, count in counts.items() if count > 1}
        faults |= {name: "would be extracted outside its folder" for name in counts if _escapes(name)}
        yield from _checks("release members", faults, f"exactly the {len(listed):,} that the index names")
        pins, faults = {}, {}
        for name in counts:
            try:
                with self.archive.open(name) as member:
                    pins[name] = pin_stream(member)
            except _UNREADABLE as error:
                faults[name] = f"cannot be read: {error}"
        yield from _checks("release CRCs", faults, f"{len(pins):,} members match theirs")
        expected = files | {SUMS: pin_bytes(layout.checksums(files, self.index_bytes))}
        faults = {
            name: "has another length or SHA-256 than the index gives"
            for name, it in pins.items()
            if expected.get(name, it) != it
        }
        yield from _checks("release hashes", faults, f"every length and SHA-256 is as in {INDEX} and {SUMS}")

    def _check_against(self, pack: Reader) -> Iterator[Check]:
        """An index can be rewritten to suit a changed member, so the copies are held to the pack itself."""
        runs = {ref.name: ref.target for ref in pack.refs.entries() if not is_reserved(ref.name)}
        link = runs.get(self.index.ref)
        if link is None or link.id != self.index.receipt or len(runs) > 1:
            yield Check("release run", "failed", "the pack does not hold exactly the run that the index names", PACK)
            return
        copies = {
            "receipts": {name: FilePin(it.size, it.id) for name, it in layout.receipts(pack, link).items()},
            "source": {name: layout.pin_of(pack, it) for name, it in layout.sources(pack, link).items()}
            | {LIBRARIES: pin_bytes(layout.libraries(pack, link))},
        }
        for folder, pins in copies.items():
            found = self.under(f"{folder}/")
            faults = {name: "is not what the pack holds" for name in found | pins if found.get(name) != pins.get(name)}
            yield from _checks(f"release {folder}", faults, f"{len(pins):,} files are what the pack holds")

        def spec() -> str:
            table = tomllib.loads(self.archive.read(SPEC).decode())
            require(table == layout.spec_table(pack, link), f"{SPEC} is not the spec that the pack holds")
            return f"{SPEC} is the spec that the pack holds"

        yield run_check("release spec", spec)
        receipt = layout.load_receipt(pack, link)
        if weights := self.under(WEIGHTS):
            yield run_check("release weights", lambda: check_weights(pack, receipt, weights, self.archive.read))
        if plugins := self.under(PLUGINS):
            yield run_check("release plugins", lambda: check_plugins(pack, receipt, plugins))
        attested, faults = self._attestations()
        yield from _checks("release attestations", faults, f"{len(attested)} are intact, and concern this run")
        pdf = self.index.files.get(PDF)
        yield from requirements(pack, receipt, attested, pdf.sha256 if pdf else None, {})

    def _attestations(self) -> tuple[Sequence[Review | TestRun], dict[str, str]]:
        attested, faults = [], {}
        for name in (name for name in self.archive.namelist() if name.startswith(ATTESTATIONS)):
            try:
                data = self.archive.read(name)
                record = msgspec.json.decode(data, type=Review | TestRun)
            except (msgspec.MsgspecError, *_UNREADABLE) as error:
                faults[name] = f"cannot be read: {error}"
                continue
            if name != layout.attestation_name(data):
                faults[name] = "was changed: its name is not its SHA-256"
            elif record.subject != self.index.receipt:
                faults[name] = "concerns another run"
            else:
                attested.append(record)
        return sorted(attested, key=lambda it: it.time), faults


def _escapes(name: str) -> bool:
    return "\\" in name or ":" in name or any(part in ("", "..") for part in name.removesuffix("/").split("/"))


def _checks(name: str, faults: Mapping[str, str], detail: str) -> list[Check]:
    failures = [Check(name, "failed", f"{member} {fault}", member) for member, fault in faults.items()]
    return failures or [Check(name, "passed", detail)]


def _report(checks: list[Check], complete: bool = False) -> Report:
    unchecked = [check.name for check in checks if check.status == "not-checked"]
    if complete and unchecked:
        others = [check for check in checks if check.name != "complete"]
        checks = [*others, Check("complete", "failed", f"not checked: {', '.join(sorted(set(unchecked)))}")]
    return Report("failed" if any(check.status == "failed" for check in checks) else "verified", checks, 0, [], 0, 0)
