"""Fetching from the Hugging Face Hub."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from eve_runner.errors import SpecError


@contextmanager
def explained(field: str, name: str) -> Iterator[None]:
    """Turn a failure to fetch `name` into one message about the field that asked for it."""
    try:
        yield
    except SpecError:
        raise
    except Exception as error:  # the clients raise their own, their HTTP library's and the system's
        reason = " ".join(str(error).split()) or type(error).__name__
        raise SpecError(field, f"could not load {name!r}: {reason}") from error


def snapshot(field: str, repository: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """The cache folder that holds the matching top-level files. Its name is the commit."""
    from huggingface_hub import snapshot_download

    with explained(field, repository):
        folder = snapshot_download(
            repository, revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*"
        )
    return Path(folder)
