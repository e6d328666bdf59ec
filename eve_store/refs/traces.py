"""Keeps a second trace of each ref, named by its target, which no copy of the store can overwrite.

Two copies of a store may each make one name with different content. Copying one over the other leaves one file for
that name, but both traces. A trace is an empty file, so it costs no sync and cannot be torn.
"""

import hashlib
import re
from pathlib import Path

from eve_store.disk.durable import create_marker, listing
from eve_store.objects.records import Link

_ENDED = ".ended"
_TRACE = r"(?m)^([0-9a-f]{32})-([0-9a-f]{64})-([0-9]{1,19})-(blob|record)-(private|public)(\.ended)?$"


class Traces:
    """Refs are given by the names of their files."""

    def __init__(self, root: Path) -> None:
        self._folder = root / "traces"

    def add(self, file_name: str, target: Link, grant: int) -> None:
        create_marker(self._path(file_name, target), grant, synced=False)

    def end(self, file_name: str, target: Link, grant: int) -> None:
        """Note that the name no longer keeps this target. Removing the trace would not survive a copy."""
        create_marker(self._path(file_name, target, _ENDED), grant)

    def read(self, file_names: list[str]) -> dict[str, dict[Link, bool]]:
        """Return the targets that each of these refs has had, and for each whether it has been ended."""
        targets: dict[str, dict[Link, bool]] = {}
        for key, id, size, type, privacy, ended in re.findall(_TRACE, "\n".join(sorted(listing(self._folder)))):
            targets.setdefault(key, {})[Link(id, type, int(size), privacy == "private")] = bool(ended)
        return {name: targets.get(_key(name), {}) for name in file_names}

    def _path(self, file_name: str, target: Link, suffix: str = "") -> Path:
        privacy = "private" if target.private else "public"
        return self._folder / f"{_key(file_name)}-{target.id}-{target.size}-{target.type}-{privacy}{suffix}"


def _key(file_name: str) -> str:
    return hashlib.sha256(file_name.encode(errors="surrogateescape")).hexdigest()[:32]
