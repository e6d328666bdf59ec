"""Receipts for what Eve cannot check itself: a person's review of a PDF, and a test command's outcome."""

import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from eve_runner import terminal
from eve_runner.errors import EveError
from eve_runner.graph.code import package_id
from eve_runner.graph.trace import Trace
from eve_runner.release.manuscript import Manuscript
from eve_runner.release.places import without_paths
from eve_runner.runs.provenance import now
from eve_runner.runs.receipt import code_that_ran, load_receipt
from eve_store import Check, CheckContext, Link, Record, Store, run_check

KEPT_OUTPUT = 1 << 20


class Review(Record, tag="eve.review.v1", frozen=True, kw_only=True):
    """The reviewer's own statement that they looked at every page."""

    subject: str
    """The id of the run's receipt."""
    time: str
    reviewer: str
    pdf_sha256: str
    pages: int
    path: Link
    """Private: where the PDF lay, so that a release notices when that file changes."""


class TestRun(Record, tag="eve.test-run.v1", frozen=True, kw_only=True):
    subject: str
    time: str
    command: str
    """The command, with each absolute path cut to its last part."""
    exit_status: int
    seconds: float
    code: dict[str, str]
    """The id of each of the run's packages, as installed when the command ran."""
    log: Link
    """Private: the command as given, and the end of its output."""


class Attested(msgspec.Struct, frozen=True):
    ref: str
    passed: bool
    statement: str

    def text(self) -> str:
        return terminal.fields(recorded=self.statement, ref=self.ref)


def record_review(store: Store, run: Link, pdf: Path, reviewer: str) -> Attested:
    if not reviewer.strip():
        raise EveError("a review needs the name of whoever looked at the pages")
    manuscript = Manuscript(pdf)
    if manuscript.receipts and run.id not in manuscript.receipts:
        raise EveError(
            f"{pdf} is the report of another run, {manuscript.receipts[0][:12]}; `eve report` writes this one's"
        )
    with store.transaction() as tx:
        review = Review(
            subject=run.id,
            time=now(),
            reviewer=reviewer.strip(),
            pdf_sha256=manuscript.sha256,
            pages=manuscript.pages,
            path=tx.put_bytes(bytes(pdf.absolute())).as_private(),
        )
        link = tx.put_record(review)
        tx.create_ref(ref := _prefix(run) + link.id[:16], link)
    return Attested(ref, True, statement(review))


def record_tests(store: Store, run: Link, given: str | Sequence[str], echo: bool) -> Attested:
    """A failure is recorded like a success. A command that cannot start, or is interrupted, has no outcome."""
    command = _words(given) if isinstance(given, str) else given
    if not command:
        raise EveError("the test command is empty")
    trace = store.load(load_receipt(store, run).trace, Trace)
    code, started, output = installed_code(code_that_ran(trace)), time.monotonic(), bytearray()
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except OSError as error:
        raise EveError(f"the test command {command[0]!r} could not start: {error.strerror}") from None
    with child:
        for line in child.stdout or ():
            output += line
            del output[:-KEPT_OUTPUT]
            if echo:
                sys.stderr.write(line.decode(errors="replace"))
    with store.transaction() as tx:
        outcome = TestRun(
            subject=run.id,
            time=now(),
            command=shlex.join(map(without_paths, command)),
            exit_status=child.returncode,
            seconds=round(time.monotonic() - started, 3),
            code=code,
            log=tx.put_bytes(f"$ {shlex.join(command)}\n".encode() + output).as_private(),
        )
        link = tx.put_record(outcome)
        tx.create_ref(ref := _prefix(run) + link.id[:16], link)
    return Attested(ref, outcome.exit_status == 0, statement(outcome))


def attestations(store: Store, run: Link) -> list[Review | TestRun]:
    """Lists a run's attestations in this store, the earliest first."""
    found = [store.load(ref.target, Review | TestRun) for ref in store.refs.entries(_prefix(run))]
    return sorted((it for it in found if it.subject == run.id), key=lambda it: it.time)


def statement(attestation: Review | TestRun) -> str:
    if isinstance(attestation, TestRun):
        return f"`{attestation.command}` exited with status {attestation.exit_status} at {attestation.time}"
    pdf = f"the PDF {attestation.pdf_sha256[:12]} (pages: {attestation.pages})"
    return f"{attestation.reviewer} looked at every page of {pdf} at {attestation.time}"


def installed_code(packages: Iterable[str]) -> dict[str, str]:
    """Gives the id of each package, and leaves out those that are not installed."""
    from eve_plugins import installed

    present = {"eve_runner", *(it.package for it in installed().provided)}
    return {package: package_id(package) for package in packages if package in present}


def check_attestation(context: CheckContext, link: Link) -> Iterator[Check]:
    """Shows the statement in `eve-store verify`. Only a signature can show who made the statement."""
    yield run_check("attestation", lambda: f"states that {statement(context.store.load(link, Review | TestRun))}")


def _words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise EveError(f"the test command cannot be split into words: {error}") from None
    if operator := next((it for it in words if it in ("&&", "||", "|", ";", ">")), None):
        raise EveError(f"the test command runs without a shell, so {operator} would be an argument; use sh -c '...'")
    return words


def _prefix(run: Link) -> str:
    """Neither the run's name nor its id is a whole part of the ref's name, where it would make them ambiguous."""
    return f"attestations/{run.id[:16]}-"
