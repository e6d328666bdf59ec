"""The members that are drawn from a release's pack: by its maker, and again by whoever checks it."""

import math
import re
from collections.abc import Iterator

from eve_runner.graph.code import OWN_PACKAGES, package_ids
from eve_runner.inputs.pins import pin_bytes
from eve_runner.release.container import Container, member_checks
from eve_runner.release.layout import README, TABLES
from eve_runner.release.vouching import vouched
from eve_runner.report import PAGE
from eve_runner.runs.checks import stored_code_id
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.receipt import load_receipt
from eve_store import Check, Link, Reader, check_from_error, some_of

CHECK = "release pages"
_README = """\
This is a release of {ref}, made with Eve.

  report.pdf, report.html, tables/   the findings
  spec.toml                          the question, with every default written out
  run.pack                           every public record of the run
  receipts/                          copies of its main records; the SHA-256 of each is its id
  attestations/                      who reviewed the PDF, and how the tests ended
  source/                            the code that ran, and the versions of the libraries under it
  index.json, SHA256SUMS             the length and SHA-256 of every member but themselves and a signature

The model, corpus tokens, the teacher's activations and fitted arrays are left out. So are the quantized weights and
the plugins' source, unless the author added weights/ (the winners' envelopes) or plugins/. The records hold the
hashes of all of them. Eve imports nothing from plugins/ unless you unzip it and pass `--input plugins`.

To check it offline:   eve-store verify release.zip --expect {receipt}
To measure a sample:   eve audit release.zip
To run it again:       eve reproduce release.zip
"""
_DECIMAL = re.compile(rb"(-?\d+\.\d+(?:e[-+]\d+)?)")
_FULL_PRECISION = 12  # characters, which no rounded figure has


def draw(pack: Reader, ref: str, link: Link) -> dict[str, bytes]:
    # Imported here, so that a reader who lacks one of their libraries can still check the rest.
    from eve_runner.report.html import render_page
    from eve_runner.report.writing import compose, sheets
    from eve_runner.runs.document import typeset

    document = compose(pack, link)
    readme = _README.format(ref=ref, receipt=link.id).encode()
    return {PAGE: render_page(typeset(document)), README: readme, **sheets(document)}


def report_code() -> dict[str, str]:
    """Gives the ids of all Eve's own computing packages, since a report's figures are derived all over them."""
    return package_ids(())


def runs_report_code(pack: Reader, link: Link) -> dict[str, str]:
    packages = pack.load(load_receipt(pack, link).provenance, Provenance).packages
    return {name: stored_code_id(pack, it) for name, it in packages.items() if name in OWN_PACKAGES}


def check_drawn(release: Container, pack: Reader, link: Link, voucher: str | None) -> list[Check]:
    """A difference is excused only by other report code that the receipt names, or an index that is vouched for."""
    ran = runs_report_code(pack, link)
    claimed = release.index.drawn_by or ran
    binding = report_code() == claimed or (report_code() == ran and not voucher)
    try:
        drawn = draw(pack, release.index.ref, link)
    except Exception as error:
        check = check_from_error(CHECK, error)
        if binding and check.status == "failed":
            return [check]
        return [vouched(CHECK, f"the page and tables cannot be drawn again ({check.detail})", voucher)]
    faults = dict(_differences(release, drawn))
    if faults and not binding:
        detail = f"this Eve draws {some_of(sorted(faults), 4)} otherwise, which other report code may explain"
        return [vouched(CHECK, detail, voucher)]
    if claimed != report_code():
        hint = "; the index says that other report code drew it, which counts only with the release's id or signature"
        faults = {name: fault + hint for name, fault in faults.items()}
    return member_checks(CHECK, faults, f"the page, {README} and {len(drawn) - 2:,} tables are drawn again alike")


def _differences(release: Container, drawn: dict[str, bytes]) -> Iterator[tuple[str, str]]:
    files = release.index.files
    for name in sorted({*drawn, *release.under(TABLES)}):
        if name not in files:
            yield name, "is missing"
        elif name not in drawn:
            yield name, "is no table of this run's report"
        elif files[name] != pin_bytes(drawn[name]):
            is_near = name.startswith(TABLES) and files[name].size <= 2 * len(drawn[name])
            if not (is_near and _same_table(release.read(name), drawn[name])):
                yield name, "is not what the pack gives when it is drawn again"


def _same_table(theirs: bytes, ours: bytes) -> bool:
    """Compares all but the last digits of an unrounded figure, which follow the processor's order of summation."""
    first, second = _DECIMAL.split(theirs), _DECIMAL.split(ours)
    return first[::2] == second[::2] and all(map(_same_figure, first[1::2], second[1::2]))


def _same_figure(theirs: bytes, ours: bytes) -> bool:
    unrounded = max(len(theirs), len(ours)) >= _FULL_PRECISION
    return theirs == ours or (unrounded and math.isclose(float(theirs), float(ours), rel_tol=1e-9, abs_tol=1e-12))
