"""Defines the commands that check and vouch."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Unpack

import click

import eve_store
from eve_store.cli.options import PATH, anchor_options
from eve_store.cli.text import check_lines, counted, size
from eve_store.command import EXIT_UNVERIFIED, emit, json_option, store_option


@click.command()
@click.argument("target", required=False)
@click.option("--all", "everything", is_flag=True, help="Every ref, and every byte of the store.")
@anchor_options
@click.option("--complete", is_flag=True, help="Fail if anything is taken on trust.")
@click.option("--model", type=click.Path(exists=True, path_type=Path), help="A model's folder, for deeper checks.")
@click.option("--tokenizer", type=click.Path(exists=True, path_type=Path), help="A tokenizer, for deeper checks.")
@store_option
@json_option
def verify(
    store: eve_store.Store, target: str | None, everything: bool, as_json: bool, **options: Unpack[eve_store.Options]
) -> None:
    """Check a ref, a pack or release file, or the whole store. Reads every byte and changes nothing.

    \b
    Example:
      eve-store verify models/first
      eve-store verify first.evepack --trusted-key lab.key.pub
    """
    if everything == (target is not None):
        raise click.UsageError("give a ref, a pack file, or --all")
    if target is None:
        report = eve_store.verify_all(store, **options)
    elif _means_a_file(store, target):
        report = eve_store.verify_file(Path(target), store, **options)
    else:
        try:
            report = eve_store.verify(store, target, **options)
        except eve_store.UnknownRef as error:
            raise eve_store.UnknownRef(f"there is no file {target!r}, and {error}") from None
    emit(report, as_json, lambda: _report_text(report))
    if report.verdict == "failed":
        click.get_current_context().exit(EXIT_UNVERIFIED)


@click.command()
@click.argument("file", type=PATH)
@json_option
def keygen(file: Path, as_json: bool) -> None:
    """Make an Ed25519 key in FILE, and its public half in FILE.pub.

    \b
    Example:
      eve-store keygen lab.key
    """
    pair = eve_store.create_key(file)
    emit(pair, as_json, lambda: f"{pair.key}\nkeep {pair.private_file} secret, and publish {pair.public_file}")


@click.command()
@click.argument("ref")
@click.option("--key", required=True, type=PATH, help="An Ed25519 private key. EVE_KEY_PASSPHRASE unlocks it.")
@store_option
@json_option
def sign(store: eve_store.Store, ref: str, key: Path, as_json: bool) -> None:
    """Sign a ref's target, once it verifies.

    \b
    Example:
      eve-store sign models/first --key lab.key
    """
    signed = eve_store.sign(store, ref, key, os.environ.get("EVE_KEY_PASSPHRASE"))
    emit(signed, as_json, lambda: f"signed {signed.id} ({signed.ref}) with {signed.key}")


def _report_text(report: eve_store.Report) -> str:
    lines = check_lines(report.checks)
    lines.append(f"{report.verdict}: {counted(report.objects, 'object')}, {size(report.bytes)}")
    if trusted := sorted({check.name for check in report.checks if check.status == "not-checked"}):
        lines.append(f"taken on trust: {', '.join(trusted)}")
    return "\n".join([*lines, *report.notes])


def _means_a_file(store: eve_store.Store, target: str) -> bool:
    """Tell whether the target is a file.

    A file that is also a ref's name must not be mistaken for that ref, nor the reverse.
    """
    if not os.path.isfile(target):  # noqa: PTH113 (Path.is_file raises on a name too long for a file)
        return False
    if target not in store.refs.names(target):
        return True
    from eve_store.read.pack_view import is_pack

    if not is_pack(Path(target)):
        return False
    raise eve_store.AmbiguousRef(f"{target} is both a ref and a pack file; write ./{target}, or the ref's id")


COMMANDS = [verify, keygen, sign]
