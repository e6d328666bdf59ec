"""Lets several users write one store, whatever their umasks."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from eve_store.disk.durable import create_marker, listing
from eve_store.disk.modes import ANYONE, GRANTS, GROUP, OWNER, widen
from eve_store.errors import InvalidInput
from eve_store.packs.pack_index import READABLE
from eve_store.store.store import Store
from eve_store.system import WINDOWS
from eve_store.write.store_files import SHARED


class Shared(msgspec.Struct, frozen=True):
    """Reports how a store is shared.

    `unchanged` are files that are still closed, or in another group. Their owners have to share the store too.
    """

    path: Path
    access: str
    unchanged: list[Path]


def share(store: Store, *, everyone: bool = False, force: bool = False) -> Shared:
    """Let the store's group read and write all that is and will be in it, and with `everyone` all others read it.

    The store's group is that of its top folder. Content from files that only their owner could read is refused,
    unless `force` gives it to them too.
    """
    if WINDOWS:
        raise InvalidInput("on Windows the store's folder decides who may use it; set its permissions there")
    access = "all" if everyone else "group"
    with store.hold():
        pack_set = store.packs
        closed = [pack for pack in pack_set.restricted_packs(*READABLE) if pack_set.audience(pack) == OWNER]
        group = store.path.stat().st_gid
        if (closed or _has_packs_of_another_group(store, group)) and not force:
            raise InvalidInput(
                f"{store.path} holds files that only their owner, or another group, could read; "
                "drop their refs and run gc, or pass --force to share them too"
            )
        if not all(map(pack_set.is_active, closed)):
            raise InvalidInput(f"a gc is unfinished in {store.path}; run gc, and then share it")
        for pack in closed:
            pack_set.lift_restriction(pack)
        if closed:
            pack_set.rebuild_indexes()
        create_marker(store.path / SHARED / access, GRANTS[access])
        store.take_grant()
        unchanged = []
        for path in [store.path, *store.path.rglob("*")]:
            audience = pack_set.audience(path.name) if path.parent == pack_set.packs_folder else ANYONE
            try:
                with suppress(FileNotFoundError):
                    if not path.is_symlink():
                        _open_to(path, group, store.grant & audience)
            except PermissionError:
                unchanged.append(path)
    return Shared(store.path, access, unchanged)


def _open_to(path: Path, group: int, grant: int) -> None:
    try:
        if path.stat().st_gid != group:
            os.chown(path, -1, group)
    finally:  # One who is not in the top folder's group can still share first, and set the group afterwards.
        widen(path, grant)


def _has_packs_of_another_group(store: Store, group: int) -> bool:
    for name in listing(store.packs.packs_folder):
        with suppress(FileNotFoundError):
            if store.packs.audience(name) == GROUP and (store.packs.packs_folder / name).stat().st_gid != group:
                return True
    return False
