"""The subcommand that lists plugins."""

import click

from eve_runner import text
from eve_store.command import emit, json_option


@click.command()
@json_option
def plugins(as_json: bool) -> None:
    """List what the installed plugins provide, and any that failed to load.

    Example: eve plugins
    """
    from eve_plugins import installed

    header = ("kind", "name", "version", "package")
    rows = [(it.kind, it.name, it.version, it.package) for it in installed().provided]
    broken = [f"{plugin} failed to load: {why}" for plugin, why in installed().broken.items()]
    listing = {"plugins": [dict(zip(header, row, strict=True)) for row in rows], "broken": installed().broken}
    emit(listing, as_json, lambda: "\n".join([text.table(header, rows), *broken]))


COMMANDS = [plugins]
