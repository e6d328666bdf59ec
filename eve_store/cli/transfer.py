"""Defines the commands that move data in and out."""

from __future__ import annotations

from pathlib import Path
from typing import Unpack

import click

import eve_store
from eve_store.cli.options import PATH, anchor_options, prefix_option, public_option, scan_option
from eve_store.cli.text import counted, size
from eve_store.command import emit, json_option, store_option


@click.command()
@click.argument("path", type=PATH)
@click.option("--ref", required=True, help="The name to give it.")
@click.option("-L", "--follow-symlinks", is_flag=True, help="Store what symbolic links point to.")
@click.option("--public", is_flag=True, help="Let public packs carry the files. By default they carry only names.")
@click.option("--pin", is_flag=True, help="Also record each large file's own SHA-256. Slower to add and to verify.")
@store_option
@json_option
def add(
    store: eve_store.Store, path: Path, ref: str, follow_symlinks: bool, public: bool, pin: bool, as_json: bool
) -> None:
    """Store a file or folder under a new name.

    \b
    Example:
      eve-store add checkpoints --ref models/first
    """
    added = eve_store.add(store, path, ref, follow_symlinks=follow_symlinks, public=public, pin=pin)
    verb = "added" if added.created else "already there"
    emit(
        added,
        as_json,
        lambda: f"{added.id}  {added.ref}\n{verb}: {counted(added.entries, 'entry', 'entries')}, {size(added.bytes)}",
    )


@click.command()
@click.argument("ref")
@click.argument("directory", type=PATH)
@store_option
@json_option
def checkout(store: eve_store.Store, ref: str, directory: Path, as_json: bool) -> None:
    """Write a stored folder to a new or empty directory.

    \b
    Example:
      eve-store checkout models/first restored
    """
    done = eve_store.checkout(store, ref, directory)
    emit(
        done, as_json, lambda: f"wrote {counted(done.entries, 'entry', 'entries')}, {size(done.bytes)}, to {done.path}"
    )


@click.command()
@click.argument("refs", nargs=-1, required=True)
@click.option("-o", "--output", required=True, type=PATH, help="The new pack file.")
@public_option
@click.option("--everything", is_flag=True, help="Pack a run's private objects too: its corpus, host and paths.")
@click.option(
    "--without",
    multiple=True,
    metavar="BASE",
    help="Leave out what the receiver has: a ref, an earlier pack, or the receiver's store. Repeatable.",
)
@scan_option
@store_option
@json_option
def pack(
    store: eve_store.Store,
    refs: tuple[str, ...],
    output: Path,
    public: bool,
    everything: bool,
    without: tuple[str, ...],
    scan: bool,
    as_json: bool,
) -> None:
    """Write refs, with their journals and signatures, to one compressed file.

    A run that has private objects needs --public or --everything. An added folder is packed whole by default.

    \b
    Example:
      eve-store pack models/first -o first.evepack
      eve-store pack models/second --without models/first -o update.evepack
    """
    from eve_store.transfer.pack import Undecided

    bases = [Path(base) if _means_a_path(store, base) else base for base in without]
    try:
        done = eve_store.pack(store, refs, output, public, bases, everything=everything, scan=scan)
    except Undecided as error:
        raise click.UsageError(str(error)) from None

    def text() -> str:
        lines = [
            *done.refs,
            f"{done.path}: {counted(done.objects, 'object')}, {size(done.bytes)} in {size(done.packed_bytes)}",
        ]
        if done.withheld:
            lines.append(f"{counted(done.withheld, 'private object')} left out")
        if done.omitted:
            lines.append(f"{counted(done.omitted, 'object')} left out, which the receiver must have")
        return "\n".join([*lines, *done.notes])

    emit(done, as_json, text)


@click.command()
@click.argument("file", type=PATH)
@prefix_option
@anchor_options
@store_option
@json_option
def unpack(
    store: eve_store.Store, file: Path, prefix: str | None, as_json: bool, **options: Unpack[eve_store.Options]
) -> None:
    """Import a pack, once all of it verifies.

    \b
    Example:
      eve-store unpack first.evepack --prefix published
    """
    done = eve_store.unpack(store, file, prefix, **options)
    summary = f"{counted(len(done.created), 'new ref')}, {counted(done.objects, 'object')}, {done.withheld:,} withheld"
    emit(done, as_json, lambda: "\n".join([*done.refs, summary]))


def _means_a_path(store: eve_store.Store, text: str) -> bool:
    from eve_store.store.open import is_source

    return text.startswith(("/", "./", "../")) or (text not in store.refs.names(text) and is_source(Path(text)))


COMMANDS = [add, checkout, pack, unpack]
