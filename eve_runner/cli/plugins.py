"""The subcommands that list and check plugins."""

from typing import Any

import click

from eve_runner import terminal
from eve_runner.cli.options import plugin_option, settings_option, show
from eve_store import emit, json_option


@click.group(invoke_without_command=True)
@plugin_option
@json_option
@click.pass_context
def plugins(context: click.Context, as_json: bool) -> None:
    """List what the installed plugins provide, and any that failed to load.

    Example: eve plugins
    """
    if context.invoked_subcommand:
        return
    from eve_plugins import installed

    header = ("kind", "name", "version", "package")
    rows = [(it.kind, it.name, it.version, it.package) for it in installed().provided]
    broken = [f"{plugin} failed to load: {why}" for plugin, why in installed().broken.items()]
    listing = {"plugins": [dict(zip(header, row, strict=True)) for row in rows], "broken": installed().broken}
    emit(listing, as_json, lambda: "\n".join([terminal.table(header, rows), *broken]))


@plugins.command()
@click.argument("name")
@settings_option("--option", "options", "As in a spec.")
@click.option(
    "--kind",
    type=click.Choice(["quantizer", "repair", "site", "operation", "metric"]),
    help="Where two kinds share the name.",
)
@plugin_option
@json_option
def check(name: str, options: dict[str, Any], kind: str | None, as_json: bool) -> None:
    """Try a quantizer, repair, site, operation or metric against its contract. Exits with 3 if it does not conform.

    Example: eve plugins check scalar --option bits=3
    """
    from eve_plugins.conformance import check_plugin

    conformance = check_plugin(name, options, kind)
    show(conformance, as_json, conformance.passed)


COMMANDS = [plugins]
