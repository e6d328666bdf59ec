"""Takes a run out of a pack or a release, and finds the runs that it rests on."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from eve_runner.errors import EveError, InputsMissing
from eve_runner.release.opening import import_release, reference_prefix, release_weights, released_run
from eve_runner.runs.receipt import is_receipt
from eve_runner.runs.registry import is_known, kind_of_run
from eve_store import Link, Store, UnknownRef, is_pack, open_pack, unpack


def import_run(store: Store, path: Path, given: list[Path], stack: ExitStack) -> str:
    """Verifies a pack or a release, and gives the ref of its run: the one that no other in it rests on."""
    if not is_pack(path):
        return import_with_weights(store, path, given, stack)
    runs = {name: link for name in unpack(store, path).refs if is_receipt(store, link := store.resolve(name))}
    known = [link for link in runs.values() if is_known(store, link)]
    beneath = {id for link in known for id in kind_of_run(store, link).rests_on(store, link)}
    top = [name for name, link in runs.items() if link.id not in beneath]
    if len(top) != 1:
        raise EveError(f"{path} holds {len(top)} runs, not one; `eve-store unpack` it, and audit each by its ref")
    return top[0]


def import_with_weights(store: Store, path: Path, given: list[Path], stack: ExitStack) -> str:
    """Imports a release, whose own envelopes join the `given` paths for as long as the stack lasts."""
    ref = import_release(store, path)
    given.append(stack.enter_context(release_weights(path)))
    return ref


def import_given(store: Store, ids: Sequence[str], given: list[Path], stack: ExitStack) -> None:
    """Imports each given pack or release that holds one of these runs."""
    for path in [it for it in given if ids and it.is_file()]:
        if is_pack(path):
            with open_pack(path) as view:
                held = [ref.target.id for ref in view.refs.entries() if ref.target.id in ids]
            if held:
                unpack(store, path, reference_prefix(held[0]))
        elif released_run(path) in ids:
            import_with_weights(store, path, given, stack)


def lend_beneath(store: Store, ids: Sequence[str], given: Sequence[Path]) -> None:
    """Requires these runs in the store, and lends each its withheld objects from the given paths."""
    for id in ids:
        link = held_run(store, id)
        if link is None:
            remedy = "give its pack or its release with --input, or a store that holds it with --store"
            raise InputsMissing([f"the run rests on the run {id[:12]}, which is not here; {remedy}"])
        kind_of_run(store, link).lend(store, link, given)


def held_run(store: Store, id: str) -> Link | None:
    try:
        return store.resolve(id)
    except UnknownRef:
        return None
