"""Defines what a verification reports, and the contract for checkers of other packages' records."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

import msgspec

from eve_store.errors import StoreError, Withheld
from eve_store.objects.records import Link
from eve_store.read.reader import Reader


class Check(msgspec.Struct, frozen=True):
    """A check passes, fails or is not made.

    `path` leads from a ref to the object that was checked. `verify` fills it in for a checker.
    """

    name: str
    status: Literal["passed", "failed", "not-checked"]
    detail: str
    path: str = ""


class Report(msgspec.Struct, frozen=True):
    """A report gives a verification's verdict and checks.

    `withheld` counts the private objects that are absent with good reason.
    """

    verdict: Literal["verified", "failed"]
    checks: list[Check]
    withheld: int
    refs: list[str]
    objects: int
    bytes: int
    notes: list[str] = []
    """What checkers say of the limits of their checks. They have no part in the verdict."""

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.status == "failed"]


class CheckContext(msgspec.Struct, frozen=True):
    store: Reader
    model: Path | None = None
    tokenizer: Path | None = None
    whole_store: bool = False
    """Whether every ref is being verified, so that a record may also be held to those that it does not link to."""
    notes: list[str] = []
    """A checker appends what the summary should say. Each sentence is shown once."""


Checker = Callable[[CheckContext, Link], Iterable[Check]]


def concluded(report: Report, complete: bool) -> Report:
    """Return the report with the verdict that its checks give. Under `complete`, whatever is not checked fails it."""
    checks = list(report.checks)
    if complete and (unchecked := sorted({check.name for check in checks if check.status == "not-checked"})):
        checks.append(Check("complete", "failed", f"not checked: {', '.join(unchecked)}"))
    failed = any(check.status == "failed" for check in checks)
    return msgspec.structs.replace(report, verdict="failed" if failed else "verified", checks=checks)


def run_check(name: str, check: Callable[[], str]) -> Check:
    """Run a check, which passes with the detail that it returns.

    Any error fails it, but for withheld input or a missing library.
    """
    try:
        return Check(name, "passed", check())
    except Exception as error:
        return check_from_error(name, error)


def check_from_error(name: str, error: Exception) -> Check:
    if isinstance(error, Withheld):
        return Check(name, "not-checked", str(error))
    if why := missing_library(error):
        return Check(name, "not-checked", why)
    return Check(name, "failed", str(error) if isinstance(error, StoreError) else f"{type(error).__name__}: {error}")


def missing_library(error: Exception) -> str | None:
    """Return the reason to give, if the error is a failed import or was raised from one."""
    cause = next((it for it in (error, error.__cause__) if isinstance(it, ImportError)), None)
    return f"it needs a library that is missing or broken here: {cause}" if cause else None
