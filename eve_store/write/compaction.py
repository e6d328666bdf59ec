"""Replaces retired packs with new ones that hold only what is still wanted of them."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from eve_store.disk.durable import closing_fd, is_lack_of_room
from eve_store.errors import StoreError
from eve_store.packs.packfile import PackFile
from eve_store.progress import Meter
from eve_store.read.scan import damaged_frames
from eve_store.system import sync_folder
from eve_store.write.store_files import StoreFiles
from eve_store.write.transaction import open_transaction

logger = logging.getLogger(__name__)
PACK_TARGET_BYTES = 256 << 20
Wanted = Callable[[bytes], bool]


class PackContents(NamedTuple):
    """Lists the length of each object's frame in a pack, in the order of the file."""

    pack: str
    objects: dict[bytes, int]

    def size(self, wanted: Wanted) -> int:
        return sum(length for digest, length in self.objects.items() if wanted(digest))


def read_pack_contents(store: StoreFiles, packs: Iterable[str]) -> list[PackContents]:
    """List the objects of each pack. A draft holds only what is sound in it."""
    contents = []
    for pack in packs:
        try:
            with closing_fd(store.packs.open(pack)) as fd:
                file = PackFile(fd, store.packs.label(pack))
                file.check()
                torn = dict(damaged_frames(fd, file)) if store.packs.is_draft(pack) else {}
            contents.append(
                PackContents(pack, {digest: size for digest, _, size in file.spans() if digest not in torn})
            )
        except FileNotFoundError:
            continue
        except StoreError as fault:
            if not store.packs.is_draft(pack):
                raise type(fault)(f"{fault}; run `eve-store repair` first") from fault
            contents.append(PackContents(pack, {}))
    return contents


def replace_packs(
    store: StoreFiles, retired: list[PackContents], wanted: Wanted
) -> tuple[list[PackContents], list[str]]:
    """Delete each retired pack once its wanted objects are durable elsewhere. Returns those, and why not the rest.

    Packs with the least to copy go first, so on a full disk each deletion makes room for the next.
    """
    deleted, deferred = [], []
    groups = list(_grouped(retired, wanted))[::-1]
    while groups:
        group = groups.pop()
        try:
            _copy_out(store, group, wanted)
        except (OSError, StoreError) as fault:
            if isinstance(fault, OSError) and not is_lack_of_room(fault):
                raise
            if len(group) > 1:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
            elif store.packs.disposable_path(group[0].pack).exists():
                need = f"it needs {group[0].size(wanted):,} free bytes" if isinstance(fault, OSError) else fault
                deferred.append(f"{store.packs.label(group[0].pack)} is kept: {need}")
            continue
        for listed in group:
            logger.debug("deleting the pack %s", listed.pack)
            store.packs.delete(listed.pack)
        deleted += group
    with suppress(OSError):  # Stale indexes cost only time.
        sync_folder(store.packs.packs_folder)
        store.packs.rebuild_indexes()
    return deleted, deferred


def replace_if_healed(store: StoreFiles, pack: str) -> None:
    """Drop a pack's bad copy of an object that a writer has stored anew, if nothing else is lost."""
    with suppress(StoreError, OSError):
        with closing_fd(store.packs.open_active(pack)) as fd:
            damaged = list(damaged_frames(fd, PackFile(fd, store.packs.label(pack))))
        for digest, _ in damaged:
            store.fetch(digest.hex())
        if damaged:
            contents = read_pack_contents(store, [pack])
            store.packs.retire(pack)
            replace_packs(store, contents, lambda _: True)


def _grouped(retired: list[PackContents], wanted: Wanted) -> Iterator[list[PackContents]]:
    sized = sorted(((listed.size(wanted), listed) for listed in retired), key=lambda pair: pair[0])
    if dead := [listed for size, listed in sized if not size]:
        yield dead
    group: list[PackContents] = []
    total = 0
    for size, listed in sized[len(dead) :]:
        group.append(listed)
        total += size
        if total >= PACK_TARGET_BYTES:
            yield group
            group, total = [], 0
    if group:
        yield group


def _copy_out(store: StoreFiles, group: list[PackContents], wanted: Wanted) -> None:
    if objects := [(digest, listed.pack) for listed in group for digest in listed.objects if wanted(digest)]:
        total = sum(listed.size(wanted) for listed in group)
        logger.debug("copying %d object(s), %d bytes, out of %d pack(s)", len(objects), total, len(group))
        with open_transaction(store) as transaction, Meter("rewriting", total) as meter:
            for digest, pack in objects:
                transaction.put_object(digest, data := store.fetch(digest.hex()), store.packs.audience(pack))
                meter.advance(len(data))
