"""Fetches files from the Hugging Face Hub."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eve_runner.errors import explained


def snapshot(field: str, repository: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """Download the matching top-level files, and return their folder in the cache. Its name is the commit."""
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    class TransientBar(tqdm):  # type: ignore[misc]
        """A progress bar for terminals alone, which leaves nothing behind."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"disable": None, "leave": False})

    with explained(field, repository):
        folder = snapshot_download(
            repository, revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*", tqdm_class=TransientBar
        )
    return Path(folder)
