"""What a run must have before it is released, checked alike in its store and in its ZIP."""

from collections.abc import Iterator, Mapping, Sequence

from eve_runner.release.attestations import Review, TestRun, statement
from eve_runner.runs.checks import require, source_that_ran
from eve_runner.runs.receipt import load_receipt
from eve_runner.runs.registry import is_known, kind_of_run
from eve_store import Check, Link, Reader, run_check

TESTS, REVIEW = ATTESTED = "test receipt", "review receipt"


def requirements(
    store: Reader,
    link: Link,
    attested: Sequence[Review | TestRun],
    pdf_sha256: str | None,
    installed: Mapping[str, str],
) -> Iterator[Check]:
    """`attested` has the earliest first. `installed` is the code of a release's maker, and empty for others."""
    tests = [it for it in attested if isinstance(it, TestRun)]
    reviews = [it for it in attested if isinstance(it, Review)]

    def test_receipt() -> str:
        require(tests, "there is none; `eve attest REF --tests COMMAND` runs a command and records its outcome")
        last = tests[-1]
        require(last.exit_status == 0, f"the last test run failed: {statement(last)}")
        changed = _differing(last.code, {name: installed.get(name, id) for name, id in last.code.items()})
        require(not changed, f"it is stale: {changed} changed after the tests ran; attest them again")
        failures = sum(it.exit_status != 0 for it in tests)
        return statement(last) + (f"; earlier runs that failed: {failures}" if failures else "")

    def review_receipt() -> str:
        require(reviews, "there is none; look at every page, then `eve attest REF --pdf FILE --reviewer NAME`")
        current = [it for it in reviews if it.pdf_sha256 == pdf_sha256]
        stale = (
            f"it is stale: the PDF is {str(pdf_sha256)[:12]}, and the one reviewed was {reviews[-1].pdf_sha256[:12]}"
        )
        require(current, stale)
        return "; ".join(map(statement, current))

    if is_known(store, link):
        yield from kind_of_run(store, link).requirements(store, link)
    yield run_check(TESTS, test_receipt)
    if tests and (other := _differing(tests[-1].code, source_that_ran(store, load_receipt(store, link)))):
        yield Check("tested code", "not-checked", f"the tests ran without the run's own version of {other}")
    yield run_check(REVIEW, review_receipt)


def _differing(first: Mapping[str, str], second: Mapping[str, str]) -> str:
    return ", ".join(sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name)))
