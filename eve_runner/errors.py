"""The errors that the runner raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from eve_store import VerificationFailed


class EveError(Exception):
    """Bad input, or a refusal. The message names the cause."""


class SpecError(EveError):
    """A fault in one field of a spec, or in what it points at."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem

    def __reduce__(self) -> tuple[type["SpecError"], tuple[str, str]]:
        return SpecError, (self.field, self.problem)  # so that it can come back from a worker


class Refused(EveError):
    """The run would break a once-only rule. The message gives the way forward."""


class AuditFailed(EveError, VerificationFailed):
    """A study's audit did not pass, so nothing was frozen or evaluated."""


class ReleaseRefused(EveError, VerificationFailed):
    """A requirement of a release is not met, so nothing was written. The message names each check that failed."""


class InputsMissing(EveError):
    """Something that a recorded run read is not to be found, or is no longer what it was."""

    def __init__(self, reasons: list[str]) -> None:
        super().__init__("; ".join(reasons))
        self.reasons = reasons


@contextmanager
def explained(field: str, name: str) -> Iterator[None]:
    """Turn a library's failure to fetch or read `name` into one message about the field that asked for it."""
    try:
        yield
    except SpecError:
        raise
    except Exception as error:  # a library raises its own, its dependencies' and the system's
        reason = " ".join(str(error).split()) or type(error).__name__
        raise SpecError(field, f"could not load {name!r}: {reason}") from error
