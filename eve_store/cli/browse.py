"""Defines the commands that only look."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

import eve_store
from eve_store.cli.text import size, table
from eve_store.command import emit, json_option, store_option

if TYPE_CHECKING:
    from eve_store.commands.show import RefSummary

_JSON_CAT_BYTES = 64 << 20


@click.command()
@click.argument("prefix", default="")
@click.option("-l", "--long", is_flag=True, help="Also each ref's id, kind and time.")
@click.option("--remote", help="List a remote's refs, and not this store's.")
@store_option
@json_option
def refs(store: eve_store.Store, prefix: str, long: bool, remote: str | None, as_json: bool) -> None:
    """List the refs, or those whose names start with PREFIX.

    \b
    Example:
      eve-store refs runs/ --long
    """
    if long:
        summaries = eve_store.remote_refs(remote, prefix) if remote else eve_store.list_refs(store, prefix)
        emit({"refs": summaries}, as_json, lambda: _summaries(summaries))
    else:
        names = [ref.name for ref in eve_store.remote_refs(remote, prefix)] if remote else store.refs.names(prefix)
        emit({"refs": names}, as_json, lambda: "\n".join(names))


@click.command()
@click.argument("ref", required=False)
@store_option
@json_option
def log(store: eve_store.Store, ref: str | None, as_json: bool) -> None:
    """List refs in the order of their creation: all, or REF and the journal entries behind it.

    \b
    Example:
      eve-store log models/first
    """
    events = eve_store.log(store, ref)
    emit({"refs": events}, as_json, lambda: _summaries(events))


@click.command()
@click.argument("ref")
@click.argument("path", default="")
@store_option
@json_option
def show(store: eve_store.Store, ref: str, path: str, as_json: bool) -> None:
    """Describe an object, or the one at PATH below it.

    \b
    Example:
      eve-store show models/first
    """
    shown = eve_store.show(store, ref, path)
    heading = f"{shown.id}  {shown.kind}, {size(shown.size)}{', private' if shown.private else ''}"
    emit(shown, as_json, lambda: "\n".join([heading, *_outline(shown.record or {}, "")]))


@click.command()
@click.argument("ref")
@click.argument("path", default="")
@click.option("--raw", is_flag=True, help="A file's or tensor's record, in place of its bytes.")
@store_option
@json_option
def cat(store: eve_store.Store, ref: str, path: str, raw: bool, as_json: bool) -> None:
    """Print the bytes of a file, tensor or record. With --json they are in base64.

    \b
    Example:
      eve-store cat models/first config.json
    """
    gathered = bytearray()
    for data in eve_store.cat(store, ref, path, raw=raw):
        if not as_json:
            sys.stdout.buffer.write(data)
        elif len(gathered) + len(data) > _JSON_CAT_BYTES:
            raise eve_store.LimitExceeded(f"--json prints {_JSON_CAT_BYTES:,} bytes at most; leave it out")
        else:
            gathered += data
    sys.stdout.buffer.flush()
    emit({"size": len(gathered), "base64": gathered}, as_json, str)


@click.command()
@click.argument("a")
@click.argument("b")
@store_option
@json_option
def diff(store: eve_store.Store, a: str, b: str, as_json: bool) -> None:
    """List where two refs or objects differ.

    \b
    Example:
      eve-store diff models/first models/second
    """
    found = eve_store.diff(store, store.resolve(a), store.resolve(b))

    def line(difference: eve_store.Difference) -> str:
        left, right = _brief(difference.left), _brief(difference.right)
        sides = {"added": right, "removed": left, "changed": f"{left} -> {right}"}[difference.change]
        return f"{difference.change:8} {difference.path or '.'}: {sides}"

    emit({"same": not found, "differences": found}, as_json, lambda: "\n".join(map(line, found)) or "no differences")


def _summaries(summaries: list[RefSummary]) -> str:
    return table((ref.time[:19], ref.id[:12], ref.kind, ref.name, "withheld" * ref.withheld) for ref in summaries)


def _brief(value: object) -> str:
    from eve_store.objects.records import as_link, encode_plain

    if link := value if isinstance(value, eve_store.Link) else as_link(value):
        return f"<{'private ' * link.private}{link.type} {link.id[:12]}, {size(link.size)}>"
    return encode_plain(value).decode()


def _outline(value: object, indent: str) -> list[str]:
    lines = []
    for key, item in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else []):
        is_nested = isinstance(item, list) and any(isinstance(inner, dict | list) for inner in item)
        if is_nested or (isinstance(item, dict) and item and "$link" not in item):
            lines += [f"{indent}{key}:", *_outline(item, indent + "  ")]
        else:
            lines.append(f"{indent}{key}: {_brief(item)}")
    return lines


COMMANDS = [refs, log, show, cat, diff]
