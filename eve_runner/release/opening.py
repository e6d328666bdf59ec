"""Checking a release ZIP, offline, and taking its run into a store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

import msgspec

from eve_runner.errors import EveError
from eve_runner.inputs.pins import FilePin, pin_bytes, pin_file
from eve_runner.release import layout
from eve_runner.release.attestations import Review, TestRun
from eve_runner.release.container import Container, member_checks, open_container
from eve_runner.release.drawn import check_drawn
from eve_runner.release.inclusions import check_plugins, check_weights
from eve_runner.release.layout import ATTESTATIONS, INDEX, LIBRARIES, PACK, PLUGINS, SIGNATURE, SPEC, WEIGHTS
from eve_runner.release.requirements import ATTESTED, requirements
from eve_runner.release.vouching import is_trusted, signer, vouched
from eve_runner.report import PDF
from eve_runner.runs.checks import require
from eve_runner.runs.receipt import load_receipt
from eve_runner.runs.registry import is_known
from eve_runner.spec.bounds import parse_toml
from eve_store import (
    Check,
    CheckFailed,
    Link,
    Options,
    Reader,
    Report,
    Store,
    check_from_error,
    check_options,
    concluded,
    expected_ids,
    is_reserved,
    open_pack,
    require_verified,
    run_check,
    unpack,
    verify_pack,
)


def verify_release(path: Path, **options: Unpack[Options]) -> Report | None:
    """The entry point for `eve_store.openers`. `expect` may also give the release's own id."""
    if not _is_zip(path):
        return None
    check_options(options)
    try:
        with open_container(path) as release:
            return _verify(release, options)
    except CheckFailed as fault:
        return _refusal([Check("release index", "failed", str(fault), path.name)])


def import_release(store: Store, path: Path) -> str:
    """Gives the ref of the published run. Its own prefix keeps it, and its journals, apart from any replication."""
    report = verify_release(path)
    if report is None:
        raise EveError(f"{path} is not a release; `eve-store unpack` takes a pack or an archive into the store")
    require_verified(report, f"{path} is not reproduced")
    with open_container(path) as release, _pack(release) as pack:
        prefix = reference_prefix(release.index.receipt)
        unpack(store, pack, prefix, expect=release.index.receipt)
        return f"{prefix}/{release.index.ref}"


def reference_prefix(receipt: str) -> str:
    """Gives the prefix under which somebody else's run enters a store."""
    return f"reference/{receipt[:12]}"


def released_run(path: Path) -> str | None:
    """Gives the receipt id that a release's index names, or None for any other file."""
    with suppress(CheckFailed), open_container(path) as release:
        return release.index.receipt
    return None


@contextmanager
def release_weights(path: Path) -> Iterator[Path]:
    """Gives a temporary folder with the envelopes that a release includes, if any, each named by its SHA-256."""
    with open_container(path) as release, TemporaryDirectory(prefix="eve-weights-") as folder:
        for name, pin in release.under(WEIGHTS).items():
            release.extract(name, file := Path(folder, "unchecked"))
            require((found := pin_file(file)) == pin, f"{name} has another length or SHA-256 than the index gives")
            file.replace(file.with_name(f"{found.sha256}.eeb1"))
        yield Path(folder)


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


@contextmanager
def _pack(release: Container) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        release.extract(PACK, Path(folder, PACK))
        yield Path(folder, PACK)


def _verify(release: Container, options: Options) -> Report:
    checks = list(release.checks())
    if any(check.status == "failed" and check.path in (PACK, INDEX) for check in checks):
        return _refusal(checks)
    anchors, voucher, unmet = _anchors(release, options)
    with _pack(release) as pack:
        report = verify_pack(pack, **unmet | {"complete": False})
        if all(check.name in ("expect", "trusted-key") for check in report.failures):
            with open_pack(pack) as view:
                checks += _check_against(release, view, voucher)
    report = msgspec.structs.replace(report, checks=[*checks, *anchors, *report.checks])
    return concluded(report, options.get("complete", False))


def _anchors(release: Container, options: Options) -> tuple[list[Check], str | None, Options]:
    """Checks the release's id and signature. Also gives which vouches for it, and what the pack has yet to meet."""
    checks, voucher, unmet, id = [], None, options.copy(), release.id.sha256
    if SIGNATURE in release.index.excluded:
        try:
            key = signer(release)
        except Exception as error:
            checks.append(check_from_error("release signature", error))
        else:
            detail = f"it is valid and by {key}, which says nothing of who holds that key"
            checks.append(Check("release signature", "passed", detail, SIGNATURE))
            if is_trusted(key, options.get("trusted_keys") or ()):
                checks.append(Check("trusted-key", "passed", f"the release {id} is signed by {key}", INDEX))
                voucher, unmet["trusted_keys"] = "the trusted signature", ()
    if id in (expected := expected_ids(options)):
        checks.append(Check("expect", "passed", f"{id} is the release itself, and pins every member", INDEX))
        voucher, unmet["expect"] = "the release's id", [it for it in expected if it != id]
    return checks, voucher, unmet


def _check_against(release: Container, pack: Reader, voucher: str | None) -> Iterator[Check]:
    """An index can be rewritten to suit a changed member, so the members are held to the pack itself."""
    runs = {ref.name: ref.target for ref in pack.refs.entries() if not is_reserved(ref.name)}
    link = runs.get(release.index.ref)
    if link is None or link.id != release.index.receipt or len(runs) > 1:
        yield Check("release run", "failed", "the pack does not hold exactly the run that the index names", PACK)
        return
    receipt = load_receipt(pack, link)
    source = {name: layout.pin_of(pack, it) for name, it in layout.sources(pack, link).items()}
    yield from _check_copies(release, "source", source | {LIBRARIES: pin_bytes(layout.libraries(pack, link))})
    if is_known(pack, link):
        yield from _check_by_kind(release, pack, link, voucher)
    else:
        detail = (
            f"without the plugin of its kind, the receipts, {SPEC}, the page, tables and weights are taken as given"
        )
        yield vouched("release contents", detail, voucher)
    if plugins := release.under(PLUGINS):
        yield run_check("release plugins", lambda: check_plugins(pack, receipt, plugins))
    attested, faults = _attestations(release)
    pdf = release.index.files.get(PDF)
    stated = member_checks("release attestations", faults, f"{len(attested)} are intact, and concern this run")
    for check in (*stated, *requirements(pack, link, attested, pdf.sha256 if pdf else None, {})):
        is_unpinned = check.status == "passed" and check.name in ("release attestations", *ATTESTED)
        yield vouched(check.name, check.detail, voucher) if is_unpinned else check
    yield vouched("release PDF", f"{PDF} is given as the author's", voucher)


def _check_by_kind(release: Container, pack: Reader, link: Link, voucher: str | None) -> Iterator[Check]:
    """Checks the members that only the run's kind can derive from the pack."""
    records = {name: FilePin(it.size, it.id) for name, it in layout.receipts(pack, link).items()}
    yield from _check_copies(release, "receipts", records)
    yield _check_spec(release, pack, link, voucher)
    yield from check_drawn(release, pack, link, voucher)
    if weights := release.under(WEIGHTS):
        yield run_check("release weights", lambda: check_weights(pack, link, weights, release.read))


def _check_copies(release: Container, folder: str, pins: dict[str, FilePin]) -> list[Check]:
    found = release.under(f"{folder}/")
    faults = {name: "is not what the pack holds" for name in found | pins if found.get(name) != pins.get(name)}
    return member_checks(f"release {folder}", faults, f"{len(pins):,} files are what the pack holds")


def _check_spec(release: Container, pack: Reader, link: Link, voucher: str | None) -> Check:
    name, fault = "release spec", f"{SPEC} is not the spec that the pack holds"
    try:
        ours, theirs = layout.spec_text(pack, link), release.read(SPEC)
        if theirs == ours:
            return Check(name, "passed", f"{SPEC} is the spec that the pack holds")
        require(len(theirs) <= 2 * len(ours), fault)
        require(parse_toml(theirs.decode(), SPEC) == layout.spec_table(pack, link), fault)
    except Exception as error:
        return check_from_error(name, error)
    return vouched(name, f"{SPEC} has the pack's values, in another layout or with comments", voucher)


def _attestations(release: Container) -> tuple[list[Review | TestRun], dict[str, str]]:
    attested, faults = [], {}
    for name in release.under(ATTESTATIONS):
        try:
            data = release.read(name)
            record = msgspec.json.decode(data, type=Review | TestRun)
        except (msgspec.MsgspecError, UnicodeError, CheckFailed) as error:
            faults[name] = f"is no attestation: {error}"
            continue
        if name != layout.attestation_name(data):
            faults[name] = "was changed: its name is not its SHA-256"
        elif record.subject != release.index.receipt:
            faults[name] = "concerns another run"
        else:
            attested.append(record)
    return sorted(attested, key=lambda it: it.time), faults


def _refusal(checks: list[Check]) -> Report:
    return Report("failed", checks, 0, [], 0, 0)
