"""The errors that the runner raises."""


class EveError(Exception):
    """Bad input, or a refusal. The message names the cause."""


class SpecError(EveError):
    """A fault in one field of a spec, or in what it points at."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem


class Refused(EveError):
    """The run would break a once-only rule. The message gives the way forward."""


class AuditFailed(EveError):
    """A study's audit did not pass, so nothing was frozen or evaluated."""
