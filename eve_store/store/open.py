"""Opens a path that the user gave for objects held elsewhere: a pack file, a store, or the folder above a `.eve`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from eve_store.disk.checksummed import read_checksummed
from eve_store.read.pack_view import open_pack
from eve_store.read.reader import Reader
from eve_store.store.store import Store
from eve_store.write.store_files import FORMAT, StoreFormat


def open_source(path: Path) -> AbstractContextManager[Reader]:
    if not path.is_dir():
        return open_pack(path)
    store = Store(_store_folder(path))
    store.require()
    return nullcontext(store)


def is_source(path: Path) -> bool:
    return path.is_file() or store_at(path) is not None


def store_at(path: Path) -> Store | None:
    """Open the working store at a path, or give None for anything else, such as a remote's folder."""
    folder = _store_folder(path)
    is_store = path.is_dir() and read_checksummed(folder / "format", StoreFormat, "the format file") == FORMAT
    return Store(folder) if is_store else None


def _store_folder(path: Path) -> Path:
    return path / ".eve" if (path / ".eve").is_dir() else path
