"""The subcommands that hand a run on to other people."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import eve_runner
from eve_runner.cli.options import PATH, against_option, inputs_option, plugin_option, show
from eve_store import json_option, store_option

if TYPE_CHECKING:
    from eve_store import Store


@click.command()
@click.argument("ref")
@click.argument("other", metavar="[REF]", required=False)
@click.option("-o", "--output", "directory", type=PATH, default="report", show_default=True, help="A new directory.")
@click.option("--csv", is_flag=True, help="Also write every table, in full, as CSV.")
@against_option
@plugin_option
@store_option
@json_option
def report(ref: str, directory: Path, store: Store, as_json: bool, **options: Any) -> None:
    """Write a run as one HTML page and a PDF. A second run is compared with the first.

    Example: eve report runs/demo/original -o report --csv
    """
    show(eve_runner.write_report(ref, directory, store=store, **options), as_json)


@click.command()
@click.argument("ref")
@click.option("--pdf", type=PATH, help="A PDF of which the reviewer has looked at every page.")
@click.option("--reviewer", metavar="NAME", help="Who did. The name is published with the release.")
@click.option("--tests", metavar="COMMAND", help="Run this, without a shell. It and its exit status are published.")
@plugin_option
@store_option
@json_option
def attest(ref: str, pdf: Path | None, reviewer: str | None, tests: str | None, store: Store, as_json: bool) -> None:
    """Record a review of a run's PDF, or the outcome of a test command. A release needs both.

    \b
    Example:
      eve attest runs/demo/original --tests "eve-store verify --all"
      eve attest runs/demo/original --pdf report/report.pdf --reviewer "Your Name"
    """
    if tests is not None and pdf is None and reviewer is None:
        attested = eve_runner.attest_tests(ref, tests, store=store, echo=True)
    elif tests is None and pdf is not None and reviewer is not None:
        attested = eve_runner.attest_review(ref, pdf, reviewer, store=store)
    else:
        raise click.UsageError("give either --pdf and --reviewer, or --tests")
    show(attested, as_json, attested.passed)


@click.command()
@click.argument("ref")
@click.option("-o", "--output", "directory", type=PATH, help="A new directory for release.zip and report.pdf.")
@click.option("--check", is_flag=True, help="Make every check and write nothing. With -o, check that release too.")
@click.option("--pdf", type=PATH, help="The PDF to release. Default: the file that was last reviewed.")
@click.option(
    "--allow",
    metavar="TEXT",
    multiple=True,
    help="Text that only looks private, or a ref whose private files may go. Repeatable.",
)
@click.option("--include-weights", is_flag=True, help="Publish the winners' envelopes, which derive from the model.")
@click.option("--include-plugins", is_flag=True, help="Publish the source of the plugins that ran.")
@click.option("--key", type=PATH, help="Sign the whole release with this Ed25519 key. EVE_KEY_PASSPHRASE unlocks it.")
@plugin_option
@store_option
@json_option
def release(ref: str, directory: Path | None, check: bool, store: Store, as_json: bool, **options: Any) -> None:
    """Write a ZIP that a stranger can verify and reproduce, and that holds nothing private unless you add it.

    Example: eve release runs/demo/original -o release
    """
    options["passphrase"] = os.environ.get("EVE_KEY_PASSPHRASE")
    if check:
        outcome = eve_runner.check_release(ref, directory, store=store, **options)
    elif directory is None:
        raise click.UsageError("give -o DIRECTORY, or --check")
    else:
        outcome = eve_runner.write_release(ref, directory, store=store, **options)
    show(outcome, as_json, outcome.verdict != "failed")


@click.command()
@click.argument("ref")
@click.option("-o", "--output", "path", type=PATH, default="archive.pack", show_default=True, help="A new file.")
@inputs_option
@plugin_option
@store_option
@json_option
def archive(ref: str, path: Path, inputs: tuple[Path, ...], store: Store, as_json: bool) -> None:
    """Write one private pack with a run, its model, corpus and plugins, and its selected candidates decoded.

    Example: eve archive runs/demo/original -o demo-archive.pack
    """
    show(eve_runner.write_archive(ref, path, store=store, inputs=inputs), as_json)


COMMANDS = [report, attest, release, archive]
