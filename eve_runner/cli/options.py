"""The arguments that several subcommands take, and how any of them prints."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eve_store import EXIT_UNVERIFIED, emit

if TYPE_CHECKING:
    from eve_runner.runs.outcomes import Printable

PATH = click.Path(path_type=Path)

spec_argument = click.argument("spec", type=PATH)
inputs_option = click.option(
    "--input",
    "--model",
    "inputs",
    type=PATH,
    multiple=True,
    help="A file or folder with an input, a plugin or an envelope of the run, checked by its hash. Repeatable.",
)
against_option = click.option(
    "--against", metavar="NAME", help="The candidate or role that a study's differences are taken from."
)
replication_option = click.option("--replication", metavar="NAME", help="A study's replication. Default: original.")
workers_option = click.option("--workers", type=click.IntRange(1), help="Run the steps on so many local Dask workers.")
cluster_option = click.option("--cluster", metavar="ADDRESS", help="Run the steps on the Dask cluster at this address.")


def _settings(context: click.Context, parameter: click.Parameter, lines: tuple[str, ...]) -> dict[str, Any]:
    import tomllib

    from eve_runner.spec.bounds import parse_toml

    # A shell takes the quotes off, so a bare word other than true and false is text.
    quoted = (re.sub(r"=\s*(?!(?:true|false)$)([A-Za-z][\w-]*)$", r'="\1"', line) for line in lines)
    try:
        return parse_toml("\n".join(quoted), parameter.opts[0])
    except tomllib.TOMLDecodeError as error:
        raise click.BadParameter(f"write each once, as a line of TOML such as KEY=3: {error}") from None


def settings_option(flag: str, name: str, help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(flag, name, multiple=True, callback=_settings, metavar="KEY=VALUE", help=f"{help} Repeatable.")


tolerance_option = settings_option("--tolerance", "tolerances", "Set one of your tolerances, as in audit=1e-5.")


def _use_plugins(context: click.Context, parameter: click.Parameter, files: tuple[Path, ...]) -> None:
    if files:
        from eve_plugins import use_plugin

        for file in files:
            use_plugin(file)


plugin_option = click.option(
    "--plugin",
    type=PATH,
    multiple=True,
    expose_value=False,
    callback=_use_plugins,
    help="A Python file to load as a plugin, besides those in EVE_PLUGINS. Repeatable.",
)


def show(outcome: Printable, as_json: bool, passed: bool = True) -> None:
    emit(outcome, as_json, outcome.text)
    if not passed:
        click.get_current_context().exit(EXIT_UNVERIFIED)
