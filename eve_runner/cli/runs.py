"""The subcommands that work on finished runs."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import eve_runner
from eve_runner.cli.options import (
    PATH,
    against_option,
    cluster_option,
    inputs_option,
    plugin_option,
    settings_option,
    show,
    tolerance_option,
    workers_option,
)
from eve_store import json_option, store_option

if TYPE_CHECKING:
    from eve_store import Store


@click.command()
@click.argument("ref")
@against_option
@plugin_option
@store_option
@json_option
def inspect(ref: str, against: str | None, store: Store, as_json: bool) -> None:
    """Show a run's figures.

    Example: eve inspect runs/demo/original --against binary
    """
    show(eve_runner.inspect(ref, store=store, against=against), as_json)


@click.command()
@click.argument("ref")
@inputs_option
@click.option(
    "--seed", type=click.IntRange(0), help="Draw the sample of an earlier audit again. Default: a random one."
)
@click.option("--all", "whole", is_flag=True, help="Measure everything, as is done for a small run anyway.")
@tolerance_option
@store_option
@plugin_option
@json_option
def audit(ref: str, store: Store, as_json: bool, **options: Any) -> None:
    """Measure a run's main figures and a random sample of the others again. REF may be a pack or a release.

    \b
    Example:
      eve audit runs/demo/original
      eve audit release/release.zip --input models/distilgpt2
    """
    report = eve_runner.audit(ref, store=store, progress=True, **options)
    show(report, as_json, report.passed)


@click.command()
@click.argument("ref")
@click.argument("directory", type=PATH)
@click.option("--candidate", metavar="NAME", help="Write this candidate of a study, or this role's winner, as a model.")
@click.option(
    "--format",
    metavar="NAME",
    help="The candidate's: dense (the default), compressed-tensors, eeb1, or one that `eve plugins` lists.",
)
@settings_option("--option", "options", "Set an option of the format.")
@inputs_option
@store_option
@plugin_option
@json_option
def export(ref: str, directory: Path, store: Store, as_json: bool, **options: Any) -> None:
    """Write a run's records and captures, or a study's candidate, to a new directory.

    Example: eve export runs/demo/original quantized --candidate primary
    """
    show(eve_runner.export(ref, directory, store=store, **options), as_json)


@click.command()
@click.argument("left", metavar="A")
@click.argument("right", metavar="B")
@plugin_option
@store_option
@json_option
def compare(left: str, right: str, store: Store, as_json: bool) -> None:
    """Set two runs side by side, and find the first step at which they part.

    Example: eve compare runs/demo/original runs/demo/reproduction-1
    """
    show(eve_runner.compare(left, right, store=store), as_json)


@click.command()
@click.argument("ref")
@inputs_option
@settings_option("--execution", "execution", "Change a key of the run's [execution], as in device=cpu.")
@tolerance_option
@workers_option
@cluster_option
@store_option
@plugin_option
@json_option
def reproduce(ref: str, store: Store, as_json: bool, **options: Any) -> None:
    """Run a recorded run, or a release's, again without the memo, and grade the outcome.

    \b
    Example:
      eve reproduce runs/demo/original
      eve reproduce release/release.zip --input models/distilgpt2 --store replica
    """
    reproduction = eve_runner.reproduce(ref, store=store, progress=True, **options)
    show(reproduction, as_json, reproduction.reproduced)


COMMANDS = [inspect, audit, export, compare, reproduce]
