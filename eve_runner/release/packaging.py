"""Building a release: every requirement first, then the ZIP, which is reopened and checked before it appears."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import msgspec

from eve_runner import terminal
from eve_runner.errors import EveError, ReleaseRefused
from eve_runner.graph.code import source_files, source_id
from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import pin_bytes, pin_file
from eve_runner.release import layout
from eve_runner.release.attestations import Review, attestations, installed_code
from eve_runner.release.drawn import draw, report_code, runs_report_code
from eve_runner.release.inclusions import plugin_members, weight_members
from eve_runner.release.layout import INDEX, LIBRARIES, PACK, PLUGINS, SIGNATURE, SPEC, SUMS, ZIP, ReleaseIndex
from eve_runner.release.leaks import Scanner
from eve_runner.release.manuscript import Manuscript
from eve_runner.release.opening import verify_release
from eve_runner.release.requirements import requirements
from eve_runner.release.vouching import signature_member
from eve_runner.report import PDF
from eve_runner.runs.checks import require
from eve_runner.runs.receipt import code_that_ran, load_receipt
from eve_runner.runs.registry import kind_of_run
from eve_store import (
    Check,
    Link,
    Publication,
    Ref,
    Store,
    TransferSet,
    canonical,
    open_pack,
    pack,
    run_check,
    staged_directory,
    verify,
)


class Choices(msgspec.Struct, frozen=True):
    """What the author decides about a release."""

    pdf: Path | None
    allowed: Sequence[str]
    weights: bool
    plugins: bool
    key: Path | None
    passphrase: str | None


class Release(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Literal["released", "ready", "failed"]
    checks: list[Check]
    zip: Path | None = None
    pdf: Path | None = None
    id: str | None = None
    """The SHA-256 of the index, which pins every member."""
    withheld: int = 0

    def text(self) -> str:
        rows = [(it.status, it.name, it.detail) for it in self.checks]
        found = {"id": self.id, "withheld": f"{self.withheld:,} private objects"} if self.id else {}
        facts = terminal.fields(zip=self.zip, pdf=self.pdf, **found, verdict=self.verdict)
        return f"{terminal.table(('status', 'check', 'detail'), rows)}\n\n{facts}"


def release(store: Store, ref: Ref, directory: Path, choices: Choices) -> Release:
    with staged_directory(directory) as staging:
        built = _build(store, ref, staging, choices)
        if built.verdict == "failed":
            failures = [f"{it.name}: {it.detail}" for it in built.checks if it.status == "failed"]
            more = [f"and {len(failures) - 12:,} more, which --check lists"] * (len(failures) > 12)
            raise ReleaseRefused("\n  ".join(["nothing was released", *failures[:12], *more]))
    return msgspec.structs.replace(built, verdict="released", zip=directory / ZIP, pdf=directory / PDF)


def rehearse(store: Store, ref: Ref, directory: Path | None, choices: Choices) -> Release:
    """Builds a whole release, and throws it away. One that `directory` already holds must be that very release."""
    with TemporaryDirectory() as folder:
        built = _build(store, ref, Path(folder), choices)
        if built.verdict == "failed" or directory is None or not (directory / ZIP).exists():
            return built

        def existing() -> str:
            for name in (ZIP, PDF):
                same = (directory / name).is_file() and pin_file(directory / name) == pin_file(Path(folder, name))
                require(same, f"{directory / name} is not what a release would hold now")
            return f"{directory} holds this release"

        return _outcome([*built.checks, run_check("existing release", existing)], built.id, built.withheld)


def _build(store: Store, ref: Ref, folder: Path, choices: Choices) -> Release:
    verified = verify(store, ref.name)
    if verified.failures:
        return _outcome([Check("verify", "failed", f"{it.name} at {it.path}: {it.detail}") for it in verified.failures])
    kind, receipt = kind_of_run(store, ref.target), load_receipt(store, ref.target)
    if why := kind.withheld(store, ref.target):
        raise EveError(f"{ref.name} is private as a whole. {why}")
    if receipt.result.private:
        raise EveError(f"{ref.name} is private as a whole (`output.private`), so it has nothing to release")
    weights = weight_members(store, ref.target) if choices.weights else {}
    attested = attestations(store, ref.target)
    manuscript = _manuscript(store, [it for it in attested if isinstance(it, Review)], choices.pdf)
    code = installed_code(code_that_ran(store.load(receipt.trace, Trace)))
    checks = [Check("verify", "passed", f"{verified.objects:,} objects, and every check of the run")]
    checks += kind.author_requirements(verified)
    checks += requirements(store, ref.target, attested, manuscript.sha256 if manuscript else None, code)

    with open_pack(pack(store, [ref.name], folder / PACK, public=True, scan=False).path) as public:
        members = draw(public, ref.name, ref.target) | {SPEC: layout.spec_text(public, ref.target)}
    members |= {layout.attestation_name(data): data for data in map(canonical, attested)}
    members |= plugin_members(store, receipt) if choices.plugins else {}
    leaks = [Check("leak scan", "failed", it) for it in _leaks(store, ref, members, manuscript, choices.allowed)]
    checks += leaks or [Check("leak scan", "passed", "no private bytes, absolute path or host name was found")]
    if manuscript is None or any(check.status == "failed" for check in checks):
        return _outcome(checks)

    # The scan has seen what these are copies of.
    members |= {name: store.read(link) for name, link in layout.receipts(store, ref.target).items()}
    members |= {name: store.read_bytes(link) for name, link in layout.sources(store, ref.target).items()}
    members |= {LIBRARIES: layout.libraries(store, ref.target), PDF: manuscript.data}
    id = _write_zip(store, ref, folder, members, weights, choices)
    (folder / PDF).write_bytes(manuscript.data)
    reopened = verify_release(folder / ZIP, expect=[id, ref.target.id])
    assert reopened is not None
    named = {check.name for check in checks}
    further = [it for it in reopened.checks if it.name.startswith("release ") and it.name not in named]
    checks += reopened.failures or further

    def unchanged() -> str:
        require(pin_file(manuscript.path).sha256 == manuscript.sha256, f"{manuscript.path} changed meanwhile")
        require(attestations(store, ref.target) == attested, "the run's attestations changed meanwhile")
        for package, before in code.items():
            require(
                source_id(source_files.__wrapped__(package)) == before, f"the source of {package} changed meanwhile"
            )
        return "the PDF, the attestations and the installed source are as they were at the start"

    def same_pdfs() -> str:
        with ZipFile(folder / ZIP) as archive:
            require(archive.read(PDF) == (folder / PDF).read_bytes(), "the PDF beside the ZIP is not the one in it")
        return "the PDF beside the ZIP is the one in it"

    checks += [run_check("stable sources", unchanged), run_check("same PDFs", same_pdfs)]
    return _outcome(checks, id, reopened.withheld)


def _manuscript(store: Store, reviews: list[Review], given: Path | None) -> Manuscript | None:
    """Opens the given PDF, or else the file that was last reviewed, as it is now."""
    if given or not reviews:
        return Manuscript(given) if given else None
    path = Path(os.fsdecode(store.read_bytes(reviews[-1].path)))
    if not path.is_file():
        raise EveError(f"the PDF that was reviewed is no longer at {path}; name it with --pdf")
    return Manuscript(path)


def _leaks(
    store: Store, ref: Ref, members: Mapping[str, bytes], manuscript: Manuscript | None, allowed: Sequence[str]
) -> Iterator[str]:
    selection = TransferSet(store, [ref], public=True)
    scanner = Scanner(Publication(store, selection.refs, tuple(selection.links)), allowed)
    yield from (f"{selection.path_of(leak.link)} {leak.detail}" for leak in scanner.objects())
    findings = {
        name: list(scanner.findings(data, is_source=name.startswith(PLUGINS))) for name, data in members.items()
    }
    if manuscript:
        findings[PDF] = [it for data in (manuscript.data, *manuscript.streams()) for it in scanner.in_binary(data)]
        findings[PDF] += scanner.findings(manuscript.text().replace("\0", "").encode(errors="replace"))
    yield from (f"{name} holds {finding}" for name, found in findings.items() for finding in dict.fromkeys(found))


def _write_zip(
    store: Store, ref: Ref, folder: Path, members: Mapping[str, bytes], weights: Mapping[str, Link], choices: Choices
) -> str:
    """Nothing of the time, the machine or the order of work reaches it. Gives the release's id."""
    packed, is_runs_own = folder / PACK, report_code() == runs_report_code(store, ref.target)
    files = {name: pin_bytes(data) for name, data in members.items()} | {PACK: pin_file(packed)}
    files |= {name: layout.pin_of(store, link) for name, link in weights.items()}
    index = ReleaseIndex(
        ref=ref.name,
        receipt=ref.target.id,
        files=files,
        excluded=layout.exclusions(signed=choices.key is not None),
        drawn_by=msgspec.UNSET if is_runs_own else report_code(),
    )
    listing = msgspec.json.format(canonical(index)) + b"\n"
    unlisted = {INDEX: listing, SUMS: layout.checksums(files, listing)}
    if choices.key:
        unlisted[SIGNATURE] = signature_member(choices.key, choices.passphrase, pin_bytes(listing))
    with ZipFile(folder / ZIP, "x") as archive:
        for name, data in sorted({**members, **unlisted}.items()):
            archive.writestr(_entry(name, len(data), ZIP_DEFLATED), data, compresslevel=9)
        for name, link in sorted(weights.items()):
            with archive.open(_entry(name, files[name].size, ZIP_STORED), "w") as member:
                member.writelines(store.stream(link))
        with packed.open("rb") as source, archive.open(_entry(PACK, files[PACK].size, ZIP_STORED), "w") as member:
            copyfileobj(source, member)
    packed.unlink()
    return pin_bytes(listing).sha256


def _entry(name: str, size: int, compression: int) -> ZipInfo:
    entry = ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system, entry.external_attr = 3, 0o100644 << 16  # a plain Unix file, on any platform
    entry.file_size, entry.compress_type = size, compression
    return entry


def _outcome(checks: list[Check], id: str | None = None, withheld: int = 0) -> Release:
    failed = any(check.status == "failed" for check in checks)
    return Release(verdict="failed" if failed else "ready", checks=checks, id=id, withheld=withheld)
