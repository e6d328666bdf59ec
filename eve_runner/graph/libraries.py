"""The libraries that plugins declare, whose versions are part of their steps' numeric environment."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import eve_plugins
from eve_runner.errors import EveError
from eve_runner.graph.code import OWN_PACKAGES
from eve_runner.hardware.environment import MISSING, library_version

if TYPE_CHECKING:
    from eve_plugins.registry import Provided


def declared_libraries(packages: Iterable[str], plugins: Iterable[Provided[Any]] = ()) -> tuple[str, ...]:
    """Names what these `plugins` declare, and what any plugin in these packages does. Refuses a missing library.

    Eve's own packages are in every key, so a built-in plugin's libraries count only where it is among the `plugins`.
    """
    foreign = set(packages).difference(OWN_PACKAGES)
    beside = [it for it in (eve_plugins.installed().provided if foreign else ()) if it.package in foreign]
    needed = {name: f"the plugin {it.package}" for it in beside if it.kind != "format" for name in it.libraries}
    needed |= {name: f"the {it.kind} {it.name!r} of {it.package}" for it in plugins for name in it.libraries}
    for name, who in needed.items():
        if library_version(name) == MISSING:
            raise EveError(
                f"{who} declares the library {name!r}, which is not installed; "
                "install it, or declare it by the name that pip knows"
            )
    # No step runs an export format, so a run can do without a library that only a module of formats declares.
    present = {name for it in beside for name in it.libraries if library_version(name) != MISSING}
    return tuple(sorted({*needed, *present}))
