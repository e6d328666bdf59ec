"""Checks a store's own files: its format, packs, indexes, refs and memo."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from eve_store.disk.checksummed import read_checksummed
from eve_store.disk.durable import closing_fd, listing, looks_torn
from eve_store.errors import Damage, StoreError
from eve_store.packs.indexes import MergedIndex
from eve_store.packs.pack_index import DRAFT
from eve_store.packs.pack_set import PackSet
from eve_store.packs.packfile import PackFile
from eve_store.read.memo import MemoEntry
from eve_store.read.scan import damaged_frames
from eve_store.refs.refs import Ref, read_held
from eve_store.store.store import Store
from eve_store.verification.checks import Check


def pack_failures(pack_set: PackSet, packs: Iterable[str], hashed: set[str] | None = None) -> Iterator[Check]:
    """Check each pack's table. Given the ids that are already hashed, it checks every other frame as well."""
    for pack in sorted(pack for pack in packs if not pack_set.is_draft(pack)):
        try:
            with closing_fd(pack_set.open(pack)) as fd:
                file = PackFile(fd, pack_set.label(pack))
                file.check()
                if hashed is not None:
                    for _, fault in damaged_frames(fd, file, _already_hashed(pack_set, pack, hashed)):
                        yield Check("packs", "failed", fault, file.name)
        except FileNotFoundError:
            continue  # Its objects were moved, or else each has been reported missing.
        except (StoreError, OSError) as fault:
            yield Check("packs", "failed", str(fault), pack_set.label(pack))


def format_failures(store: Store) -> Iterator[Check]:
    return _failures("format", store, [store.path / "format"], lambda _: store.check_format())


def index_failures(store: Store) -> Iterator[Check]:
    """Check the files that can be derived again from the packs: merged indexes, and lists of held objects."""
    yield from _failures("indexes", store, store.packs.merged_indexes(), lambda path: MergedIndex(path).check())
    folder = store.path / "held"
    yield from _failures("indexes", store, [folder / file for file in sorted(listing(folder))], read_held)


def memo_failures(store: Store) -> Iterator[Check]:
    """Check the memo's entries and drafts.

    Neither is synced, so one that a power cut has torn is a miss and not a failure.
    """

    def check(path: Path) -> None:
        try:
            _check_draft(path) if path.suffix == DRAFT else read_checksummed(path, MemoEntry, "a memo entry")
        except StoreError:
            if not looks_torn(path):
                raise

    paths = [store.memo.folder / file for file in sorted(listing(store.memo.folder))]
    return _failures(
        "memo", store, paths + [store.packs.path(one, DRAFT) for one in store.packs.pack_names(DRAFT)], check
    )


def read_all_refs(store: Store) -> tuple[list[Ref], list[Check]]:
    """Return the live refs, and a failure for each ref file that cannot be read, those of dropped refs too."""
    refs = []

    def read(path: Path) -> None:
        if (ref := store.refs.read_file(path.name)) and not store.refs.is_dropped(ref.name):
            refs.append(ref)

    paths = [store.refs.folder / file for file in sorted(listing(store.refs.folder))]
    return refs, list(_failures("refs", store, paths, read))


def _check_draft(path: Path) -> None:
    with path.open("rb") as file:
        draft = PackFile(file.fileno(), path.name)
        draft.check()
        for _, fault in damaged_frames(file.fileno(), draft):
            raise Damage(fault)


def _already_hashed(pack_set: PackSet, pack: str, hashed: set[str]) -> Callable[[bytes, int], bool]:
    def is_hashed(digest: bytes, offset: int) -> bool:
        return digest.hex() in hashed and pack_set.copies(digest) == [(pack, offset)]

    return is_hashed


def _failures(name: str, store: Store, paths: list[Path], check: Callable[[Path], object]) -> Iterator[Check]:
    for path in paths:
        try:
            with suppress(FileNotFoundError):
                check(path)
        except (StoreError, OSError) as fault:
            yield Check(name, "failed", str(fault), str(path.relative_to(store.path)))
