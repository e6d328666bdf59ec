"""Names the entry-point groups that extend the store. Stored data never names code to import."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

CHECKERS = "eve_store.checkers"
OPENERS = "eve_store.openers"
LEAK_SCANNERS = "eve_store.leak_scanners"


def installed(group: str) -> dict[str, "EntryPoint"]:
    """Return a group's entry points by name, in order. The import is slow, and most commands never need it."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in sorted(entry_points(group=group), key=lambda entry: entry.name)}
