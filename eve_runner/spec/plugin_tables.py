"""Tables such as `{ kind = "steer", alpha = 2.0 }`, which name a plugin's operation, metric or export format.

As stored, a table holds its `kind`, its `version` and every option. Version 1 of Eve's own is left unwritten, so that
the protocols which were stored before these were plugins keep their ids.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from eve_plugins import PluginError, installed
from eve_plugins.errors import suggest
from eve_plugins.registry import RESERVED_OPTIONS, Provided
from eve_runner.errors import SpecError
from eve_runner.spec.reading import Default, convert
from eve_runner.spec.tables import Positive

PluginTable: TypeAlias = dict[str, Any]


def resolve_table(field: str, kind: str, table: Mapping[str, Any]) -> tuple[PluginTable, list[Default]]:
    """Check a written table against the plugin that it names, and return it as stored, with the defaults applied."""
    if "kind" not in table:
        known = {it.name for it in installed().provided if it.kind == kind}
        raise SpecError(f"{field}.kind", f"is required; {suggest('', known)}")
    name, _ = convert(table["kind"], str, f"{field}.kind")
    version = convert(table["version"], Positive, f"{field}.version")[0] if "version" in table else None
    try:
        provided = installed().find(kind, name, version)
    except PluginError as error:
        raise SpecError(f"{field}.kind", str(error)) from None
    options, defaults = convert(options_of(table), provided.value.options, field)
    # Through JSON, so that the table equals what is read back from a record.
    stored = {"kind": name, **msgspec.json.decode(msgspec.json.encode(options, order="deterministic"))}
    convert(options_of(stored), provided.value.options, field)  # JSON has no infinity, which a default may be
    if provided.version != 1 or provided.package != "eve_plugins":
        stored["version"] = provided.version
    return stored, defaults


def with_version(table: PluginTable) -> PluginTable:
    """Write out a stored table's version, so that resolving it again does not take a newer one."""
    return {"version": 1, **table}


def options_of(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in RESERVED_OPTIONS}


def provider_of(kind: str, table: PluginTable) -> Provided[Any]:
    """Find the plugin that a stored table names."""
    return installed().find(kind, table["kind"], with_version(table)["version"])


def load_table(kind: str, table: PluginTable) -> tuple[Any, Any]:
    """Return the plugin that a stored table names, and the table's options in that plugin's own type."""
    plugin = provider_of(kind, table).value
    return plugin, msgspec.convert(options_of(table), plugin.options)
