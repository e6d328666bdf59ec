"""Defines the commands that name, free and mend."""

from __future__ import annotations

from pathlib import Path

import click

import eve_store
from eve_store.cli.options import PATH
from eve_store.cli.text import check_lines, counted, size, table
from eve_store.command import EXIT_UNVERIFIED, emit, json_option, store_option


@click.command()
@click.argument("ref")
@click.argument("name")
@store_option
@json_option
def tag(store: eve_store.Store, ref: str, name: str, as_json: bool) -> None:
    """Give REF's target, or any object, the new name NAME.

    \b
    Example:
      eve-store tag models/first papers/figure-2
    """
    named = eve_store.tag(store, ref, name)
    emit(named, as_json, lambda: f"{named.id}  {named.ref}")


@click.command()
@click.argument("ref")
@store_option
@json_option
def drop(store: eve_store.Store, ref: str, as_json: bool) -> None:
    """End a ref for good. Its name is never reused, and its objects stay until gc.

    \b
    Example:
      eve-store drop papers/figure-2
    """
    named = eve_store.drop(store, ref)
    emit(named, as_json, lambda: f"dropped {named.ref}; until gc, its target is still here as {named.id or 'an id'}")


@click.command()
@click.argument("ref")
@click.option(
    "--copy", "copies", multiple=True, metavar="COPY", help="A store, pack or remote that holds them. Repeatable."
)
@click.option("--force", is_flag=True, help="Delete them without verifying a copy.")
@store_option
@json_option
def evict(store: eve_store.Store, ref: str, copies: tuple[str, ...], force: bool, as_json: bool) -> None:
    """Delete a ref's private objects, after verifying another copy. It still verifies, with those withheld.

    \b
    Example:
      eve-store evict models/first --copy first.evepack
    """
    done = eve_store.evict(store, ref, copies=copies, force=force)
    summary = f"freed {counted(done.objects, 'object')}, {size(done.bytes)}; other refs still need {done.kept:,}"
    emit(done, as_json, lambda: "\n".join([summary, *done.deferred]))


@click.command()
@store_option
@json_option
def du(store: eve_store.Store, as_json: bool) -> None:
    """Show what each ref and the memo hold, and what could be freed.

    \b
    Example:
      eve-store du
    """
    usage = eve_store.du(store)

    def text() -> str:
        rows = [
            (size(one.bytes), size(one.exclusive), size(one.private), one.name) for one in (*usage.refs, usage.memo)
        ]
        memo = f"the memo has {counted(usage.memo_entries, 'entry', 'entries')} and a limit of {size(usage.memo_limit)}"
        total = f"{size(usage.disk_bytes)} on disk, of which gc would free {size(usage.reclaimable)}"
        if usage.closed_packs:
            total += f"\nyou lack permission to read {counted(usage.closed_packs, 'pack')}, which the table leaves out"
        return "\n".join([table([("holds", "alone", "private", ""), *rows]), memo, total])

    emit(usage, as_json, text)


@click.command()
@click.option("-n", "--dry-run", is_flag=True, help="Say what would be freed, and change nothing.")
@click.option("--forget-memo", is_flag=True, help="Also give up every memo entry, those of unfinished runs too.")
@store_option
@json_option
def gc(store: eve_store.Store, dry_run: bool, forget_memo: bool, as_json: bool) -> None:
    """Delete objects that no ref or memo entry needs. Safe beside writers.

    \b
    Example:
      eve-store gc --dry-run
    """
    done = eve_store.gc(store, dry_run=dry_run, forget_memo=forget_memo)
    summary = (
        f"{'would free' if dry_run else 'freed'} {counted(done.objects, 'object')}, {size(done.bytes)}, "
        f"and {counted(done.memo_entries, 'memo entry', 'memo entries')}"
    )
    emit(done, as_json, lambda: "\n".join([summary, *done.deferred]))


@click.command()
@store_option
@json_option
def repack(store: eve_store.Store, as_json: bool) -> None:
    """Join small packs into large ones, keeping every object.

    \b
    Example:
      eve-store repack
    """
    done = eve_store.repack(store)
    summary = f"{counted(done.packs_before, 'pack')} before, {done.packs_after:,} now"
    emit(done, as_json, lambda: "\n".join([summary, *done.deferred]))


@click.command()
@click.option("--from", "sources", multiple=True, type=PATH, help="Another store, or a pack. Repeatable.")
@click.option("-n", "--dry-run", is_flag=True, help="Name the damage and the refs that it affects, and change nothing.")
@store_option
@json_option
def repair(store: eve_store.Store, sources: tuple[Path, ...], dry_run: bool, as_json: bool) -> None:
    """Find damage, name the refs that it affects, and heal what can be healed.

    \b
    Example:
      eve-store repair --from first.evepack
    """
    done = eve_store.repair(store, sources, dry_run=dry_run)

    def text() -> str:
        lines = check_lines(done.found)
        lines += [f"{'damaged' if name in done.unrepaired else 'repaired':11}  {name}" for name in done.affected]
        lines += [f"{'set aside':11}  {path}" for path in done.set_aside]
        lines += [f"{'named again':11}  {name}" for name in done.renamed]
        if done.unrepaired:
            lines.append("give --from a store or pack that has the objects, or add the same files again")
            if done.set_aside:
                lines.append("if only private objects are lacking, and they were never here, delete what was set aside")
            return "\n".join(lines)
        return "\n".join([*lines, "every ref is sound" if done.found or done.affected else "no damage"])

    emit(done, as_json, text)
    if done.unrepaired or (dry_run and done.found):
        click.get_current_context().exit(EXIT_UNVERIFIED)


@click.command()
@click.option("--everyone", is_flag=True, help="Also let all other users read it.")
@click.option("--force", is_flag=True, help="Also share what was added from files that only their owner could read.")
@store_option
@json_option
def share(store: eve_store.Store, everyone: bool, force: bool, as_json: bool) -> None:
    """Let the store's group read and write it, whatever each user's umask.

    \b
    Example:
      eve-store share
    """
    done = eve_store.share(store, everyone=everyone, force=force)
    lines = [f"its owner, as a member of the store's group, must also run share: {path}" for path in done.unchanged]
    lines.append(f"{done.path} is shared with its group{', and anyone may read it' if everyone else ''}")
    emit(done, as_json, lambda: "\n".join(lines))


COMMANDS = [tag, drop, evict, du, gc, repack, repair, share]
