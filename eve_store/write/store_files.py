"""Opens and creates the folder of a store: its format, packs, refs, memo and leases."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import msgspec

from eve_store.disk.checksummed import create_checksummed, read_checksummed
from eve_store.disk.durable import create_marker, listing, make_folders
from eve_store.disk.modes import ANYONE, GRANTS, OWNER, Audiences
from eve_store.disk.owners import owned_name
from eve_store.errors import Damage, InvalidInput, UnsupportedFormat
from eve_store.objects.records import Link
from eve_store.packs.pack_index import StorePacks
from eve_store.read.memo import Memo
from eve_store.read.reader import Reader
from eve_store.refs.refs import StoredRefs
from eve_store.system import literal


class StoreFormat(msgspec.Struct, frozen=True):
    """Holds what the file `format` says. Other fields are ignored, so that a later version can still be named."""

    kind: str


FORMAT, REMOTE_FORMAT = StoreFormat("eve.store.v1"), StoreFormat("eve.remote.v1")
SHARED = "shared"
FOLDERS = ("packs", "indexes", "refs", "dropped", "evicted", "held", "orphaned", "memo", "pins", "leases", "traces")
_WIDEST_AUDIENCE = ContextVar("widest_audience", default=ANYONE)


class StoreFiles(Reader):
    """Holds a store's packs, refs and memo, for a transaction to write to. `Store` adds the transactions."""

    packs: StorePacks
    refs: StoredRefs

    def __init__(self, path: Path | str) -> None:
        self.path = literal(Path(path))
        self.grant = _read_grant(self.path)
        super().__init__(StorePacks(self.path, self.grant), StoredRefs(self.path, self.grant))
        self.memo = Memo(self.path, self, self.refs)
        self._created = False
        with suppress(Damage):  # Reading goes on, so that `verify` can report it and `repair` mend it.
            self.check_format()

    def take_grant(self) -> None:
        """Read the store's sharing again, after it has changed."""
        self.grant = self.packs.grant = self.refs.grant = _read_grant(self.path)

    def exists(self) -> bool:
        return (self.path / "format").exists() or (self.path / "packs").is_dir()

    def require(self) -> None:
        """Refuse a path without a store, for commands whose success on a mistyped one would mislead."""
        if not self.exists():
            raise InvalidInput(f"there is no store at {self.path}; name one with --store or EVE_STORE")

    def check_format(self) -> None:
        path = self.path / "format"
        try:
            found = read_checksummed(path, StoreFormat, "the store's format file")
        except NotADirectoryError:
            raise InvalidInput(f"{self.path} is a file, not a store") from None
        if found == REMOTE_FORMAT:
            raise InvalidInput(f"{self.path} is a remote, not a store; `eve-store pull` copies from it")
        if found and found.kind != FORMAT.kind:
            raise UnsupportedFormat(f"{self.path} is in the format {found.kind}; this Eve reads {FORMAT.kind}")
        if not found and listing(self.path / "packs") and not path.exists():
            raise Damage(f"{path} is missing; `eve-store repair` restores it")

    def write_format(self) -> None:
        with suppress(FileExistsError):
            create_checksummed(self.path / "format", FORMAT, self.grant)

    @contextmanager
    def hold(self) -> Iterator[Path]:
        """Take a lease: until it ends, gc deletes nothing that was in use when it began or is written meanwhile.

        Hold one around a series of transactions whose objects get a ref only at the end.
        """
        self._create()
        lease = self.path.joinpath("leases", owned_name())
        create_marker(lease, self.grant, synced=False)
        try:
            yield lease
        finally:
            lease.unlink(missing_ok=True)

    def audiences(self) -> Audiences:
        return Audiences(self.packs.packs_folder)

    def admit(self, source: object, audience: int) -> int:
        """Return the audience, unless it shuts out users of a shared store, who must be able to verify and repack."""
        if audience == OWNER and self.grant:
            raise InvalidInput(
                f"only its owner can read {source}, or only a group that is not the store's, and the store is shared; "
                "let the store's group read it and the folders above it (chgrp, chmod g+rX), or use a store of your own"
            )
        return audience

    @property
    def widest_audience(self) -> int:
        """Return who may read what a transaction that begins now, in this thread, writes."""
        return _WIDEST_AUDIENCE.get()

    @contextmanager
    def derived_from(self, *sources: Path | Link) -> Iterator[None]:
        """Make all that this thread writes in the block no more readable than any of the sources.

        A source is a file, a folder of files, or an object that may be in the store.
        """
        self.packs.refresh()
        audiences = self.audiences()
        narrowest = self.widest_audience
        for source in sources:
            if isinstance(source, Link):
                narrowest = min(narrowest, self.packs.audience_of(bytes.fromhex(source.id)))
                continue
            for file in filter(Path.is_file, source.rglob("*") if source.is_dir() else [source]):
                narrowest = min(narrowest, self.admit(file, audiences.of(file)))
        token = _WIDEST_AUDIENCE.set(narrowest)
        try:
            yield
        finally:
            _WIDEST_AUDIENCE.reset(token)

    def _create(self) -> None:
        if self._created:
            return
        self.check_format()
        if not (self.path / "format").exists():
            if set(listing(self.path)) - {"format", *FOLDERS}:
                raise InvalidInput(f"{self.path} holds other files and is not a store; name a new or empty folder")
            self.write_format()
        make_folders(self.path, FOLDERS, self.grant)
        self._created = True


def _read_grant(root: Path) -> int:
    grant = 0
    with suppress(NotADirectoryError):
        for name in listing(root / SHARED):
            grant |= GRANTS.get(name, 0)
    return grant
