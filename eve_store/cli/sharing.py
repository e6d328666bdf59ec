"""Defines the commands that reach a remote."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

import click

import eve_store
from eve_store.cli.options import anchor_options, prefix_option, public_option, scan_option
from eve_store.cli.text import counted, size
from eve_store.command import emit, json_option, store_option

if TYPE_CHECKING:
    from eve_store.transfer.remotes.copying import Transferred


@click.command()
@click.argument("remote")
@click.argument("refs", nargs=-1)
@public_option
@click.option("--everything", is_flag=True, help="Send private objects too: weights, corpora, hosts and paths.")
@click.option("--all", "all_refs", is_flag=True, help="Send every ref. A public push needs this, or REFS.")
@prefix_option
@click.option("--resend", is_flag=True, help="Do not take the remote's word for what it has. Mends a damaged one.")
@scan_option
@store_option
@json_option
def push(
    store: eve_store.Store,
    remote: str,
    refs: tuple[str, ...],
    public: bool,
    everything: bool,
    all_refs: bool,
    prefix: str | None,
    resend: bool,
    scan: bool,
    as_json: bool,
) -> None:
    """Send REFS, or all refs, to a folder, another store or s3://BUCKET/PREFIX. Only what it lacks is moved.

    \b
    Example:
      eve-store push backup models/first --everything
    """
    from eve_store.transfer.pack import Undecided

    if public == everything:
        raise click.UsageError("choose what to send: --public or --everything")
    try:
        done = eve_store.push(
            store, remote, refs, public=public, all_refs=all_refs, prefix=prefix, scan=scan, resend=resend
        )
    except Undecided as error:
        raise click.UsageError(str(error)) from None
    emit(done, as_json, lambda: _text(done, "sent"))


@click.command()
@click.argument("remote")
@click.argument("refs", nargs=-1)
@public_option
@prefix_option
@anchor_options
@store_option
@json_option
def pull(
    store: eve_store.Store,
    remote: str,
    refs: tuple[str, ...],
    public: bool,
    prefix: str | None,
    as_json: bool,
    **options: Unpack[eve_store.Options],
) -> None:
    """Fetch REFS, or all refs, from a folder, another store, S3 or a web server. They are named once they verify.

    \b
    Example:
      eve-store pull backup models/first --prefix restored
    """
    done = eve_store.pull(store, remote, refs, public=public, prefix=prefix, **options)
    emit(done, as_json, lambda: _text(done, "fetched"))


def _text(done: Transferred, verb: str) -> str:
    moved = f"{verb} {counted(done.objects, 'object')}, {size(done.bytes)}"
    summary = f"{counted(len(done.created), 'new ref')}; {moved}; {done.withheld:,} withheld"
    return "\n".join([*done.refs, summary, *done.notes])


COMMANDS = [push, pull]
