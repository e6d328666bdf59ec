"""Keeps a remote in a folder, such as a mounted share or a web server's root."""

import os
from pathlib import Path

from eve_store.disk.durable import create_file, listing, make_folder, replace_file
from eve_store.disk.owners import TEMPORARY, is_abandoned
from eve_store.errors import InvalidInput
from eve_store.transfer.remotes.transport import WritableTransport


class FolderTransport(WritableTransport):
    def __init__(self, root: Path) -> None:
        self.label = str(root)
        self._root = root.absolute()

    def read(self, name: str, start: int, stop: int) -> bytes | None:
        try:
            with (self._root / name).open("rb") as file:
                available = os.fstat(file.fileno()).st_size
                file.seek(start)
                return file.read(max(min(stop, available) - start, 0))
        except FileNotFoundError:
            return None

    def size(self, name: str) -> int | None:
        try:
            return (self._root / name).stat().st_size
        except FileNotFoundError:
            return None

    def create(self, name: str, data: bytes) -> bool:
        if name == "format":
            self._prepare()
        make_folder((self._root / name).parent)
        try:
            create_file(self._root / name, data)
        except FileExistsError:
            return False
        return True

    def put(self, name: str, data: bytes) -> bool:
        if self.read(name, 0, len(data) + 1) == data:
            return False
        make_folder((self._root / name).parent)
        replace_file(self._root / name, data)
        return True

    def _prepare(self) -> None:
        """Refuse a folder that is no remote, and clear its leftovers, at the start of every push that writes."""
        if (names := listing(self._root)) and "format" not in names and not (self._root / "format").exists():
            raise InvalidInput(f"{self.label} holds other files and is not a remote; name a new or empty folder")
        for leftover in filter(is_abandoned, self._root.glob(f"packs/{TEMPORARY}*")):
            leftover.unlink(missing_ok=True)
