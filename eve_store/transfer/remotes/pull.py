"""Pulls refs from a remote, with the objects that this store lacks."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from eve_store.commands.show import RefSummary
from eve_store.errors import (
    InvalidInput,
    UnknownRef,
)
from eve_store.packs.pack_set import JoinedPackSets
from eve_store.read.lookup import one_ref, refuse_ambiguity
from eve_store.read.reader import Reader
from eve_store.refs.refs import Ref, Refs
from eve_store.store.store import Store
from eve_store.transfer.importing import under_prefix
from eve_store.transfer.remotes.copying import Transferred, copy_refs
from eve_store.transfer.remotes.origins import open_origin
from eve_store.verification.verify import Options, check_options


def pull(
    store: Store,
    remote: str | Path,
    refs: Sequence[str] = (),
    *,
    public: bool = False,
    prefix: str | None = None,
    **options: Unpack[Options],
) -> Transferred:
    """Copy the named refs, or all, with their journals and signatures. No ref is created until they all verify.

    `public` leaves private objects behind. What has arrived stays, unnamed, so running it again resumes.
    """
    if isinstance(refs, str):
        raise InvalidInput("give the refs to pull as a list")
    check_options(options)
    with open_origin(remote) as origin:
        chosen = [_choose(origin.refs, text) for text in refs]
        if not refs:
            offered = origin.refs.entries()
            renamed = zip(offered, under_prefix(offered, prefix), strict=True)
            chosen = [ref for ref, here in renamed if not store.refs.is_dropped(here.name)]
        return copy_refs(origin, store, chosen, public, prefix, options)


def remote_refs(remote: str | Path, prefix: str = "") -> list[RefSummary]:
    """List the refs that a remote says that it holds. No object is fetched, so a kind is only "record" or "blob"."""
    with open_origin(remote) as origin:
        refs = origin.refs.entries(prefix)
        return [
            RefSummary(ref.name, ref.target.id, ref.target.type, ref.time, origin.refs.may_withhold(ref))
            for ref in refs
        ]


def _choose(refs: Refs, text: str) -> Ref:
    """Find a ref by name as in a store, or else by a prefix of its target's id."""
    with suppress(UnknownRef):
        return one_ref(Reader(JoinedPackSets([]), refs), text)
    matches = [ref for ref in refs.entries() if len(text) >= 4 and ref.target.id.startswith(text)]
    if not matches:
        raise UnknownRef(f"the remote has no ref {text!r}; `eve-store refs --remote` lists its refs")
    refuse_ambiguity(text, [ref.name for ref in matches])
    return matches[0]
