"""Adds a file or folder under a new ref."""

from pathlib import Path

import msgspec

from eve_store.errors import RefExists
from eve_store.refs.names import check_free_name
from eve_store.store.holding import note_held
from eve_store.store.store import Store


class Added(msgspec.Struct, frozen=True):
    """Reports an `add`.

    `entries` counts files and folders. `created` is false if the ref already named exactly this content.
    """

    ref: str
    id: str
    entries: int
    bytes: int
    created: bool


def add(
    store: Store, path: Path, ref: str, *, follow_symlinks: bool = False, public: bool = False, pin: bool = False
) -> Added:
    """Store a file or folder under a name.

    Files are private unless `public`. Adding the same content under the same name again heals damage to it.
    """
    name = check_free_name(ref)
    Path(path).lstat()  # A mistyped path must not leave a new, empty store behind.
    if (existing := store.refs.get(name)) is None:
        store.refs.refuse_if_taken(name)
    with store.hold():
        with store.transaction() as transaction:
            link = transaction.put_tree(path, follow_symlinks=follow_symlinks, private=not public, pin=pin)
            if existing is None:
                transaction.create_ref(name, link)
            elif existing != link:
                raise RefExists(f"the ref {name} already names other content, and is never moved; choose another name")
        note_held(store, [name])
    record = store.load_directory(link)
    return Added(name, link.id, record.count, record.size, created=existing is None)
