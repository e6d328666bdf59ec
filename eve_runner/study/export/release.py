"""Says what a study adds to a release and to an archive, and checks it."""

from collections.abc import Callable, Iterator, Mapping

from eve_runner.eeb1.envelope import read_envelope
from eve_runner.inputs.pins import FilePin
from eve_runner.runs.checks import require
from eve_runner.runs.kind import DecodedCandidate
from eve_runner.runs.receipt import code_that_ran
from eve_runner.study.records.candidates import find_candidate, replacements
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.selection import selected
from eve_runner.study.records.stored import Audit, Envelope
from eve_runner.study.verify.decodability import Decoder
from eve_store import Check, Link, Reader, Report, run_check


def records(store: Reader, link: Link) -> dict[str, Link]:
    run = RecordedStudy(store, link)
    return {"freeze": run.receipt.freeze, "catalog": run.result.catalog, "audit": run.result.audit}


def requirements(store: Reader, link: Link) -> Iterator[Check]:
    def audit() -> str:
        findings = store.load(RecordedStudy(store, link).result.audit, Audit).findings
        failed = [f"{it.subject}: {it.check}" for it in findings if not it.passed]
        require(findings and not failed, f"the recorded audit did not pass: {', '.join(failed)}")
        return f"all {len(findings)} findings of the recorded audit are within their tolerances"

    yield run_check("release audit", audit)


def paid_bytes(verified: Report) -> list[Check]:
    """A reader takes on trust the envelopes that a release withholds, so its maker must not."""
    (envelopes,) = (it for it in verified.checks if it.name == "envelopes")
    if envelopes.status == "passed":
        return [Check("paid bytes", "passed", f"of the envelopes, all {envelopes.detail}")]
    return [Check("paid bytes", "failed", f"they can no longer be checked: {envelopes.detail}")]


def winners(store: Reader, link: Link) -> dict[str, Envelope]:
    run = RecordedStudy(store, link)
    return {name: run.envelope(name) for name in selected(run.catalog)}


def decoded_candidate(store: Reader, ref: str | Link, name: str) -> DecodedCandidate:
    found = find_candidate(store, ref, name)
    return DecodedCandidate(found.name, found.envelope, replacements(store, found.envelope))


def decoded_winners(store: Reader, link: Link) -> Iterator[DecodedCandidate]:
    return (decoded_candidate(store, link, name) for name in winners(store, link))


def check_weights(store: Reader, link: Link, pins: Mapping[str, FilePin], read: Callable[[str], bytes]) -> str:
    """A recorded header holds the checksum of every frame, and so fixes every byte of its envelope."""
    recorded, found = winners(store, link), []
    decoder = Decoder(code_that_ran(RecordedStudy(store, link).trace))
    for member, pin in pins.items():
        require(pin.size in {it.size for it in recorded.values()}, f"{member} has the length of no winner's envelope")
        header, pieces = read_envelope(read(member))
        names = [name for name, it in recorded.items() if it.header == header]
        require(names, f"{member} is not the envelope of a winner")
        for name in names:
            decoder.hold(name, pieces, recorded[name].state)
        found += names
    missing = [name for name in recorded if name not in found]
    require(not missing, f"the envelope of {', '.join(missing)} is missing")
    decoder.require_all_checked()
    return f"the envelopes of {', '.join(recorded)} are the recorded ones, and decode to the recorded weights"
