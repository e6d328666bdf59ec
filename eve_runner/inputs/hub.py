"""Fetching from the Hugging Face Hub."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
    from tqdm import tqdm

    class Passing(tqdm):  # type: ignore[misc]
        """A bar for terminals alone, which leaves nothing behind."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"disable": None, "leave": False})

    with explained(field, repository):
        folder = snapshot_download(
            repository, revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*", tqdm_class=Passing
        )
    return Path(folder)
