"""Finding the installed plugins."""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

import msgspec
import pluggy

from eve_plugins import hookspecs
from eve_plugins.contracts import AnyQuantizer, AnyRepair, GroupQuantizer, Quantizer, Repair, Retuning
from eve_plugins.errors import NotInstalled, PluginError, suggest
from eve_plugins.sites.architecture import Architecture
from eve_plugins.sites.site import HookSite

T = TypeVar("T")

# What each hook provides: the word for it in messages, and the classes that it may be.
KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "eve_quantizers": ("quantizer", (Quantizer, GroupQuantizer)),
    "eve_repairs": ("repair", (Repair, Retuning)),
    "eve_architectures": ("architecture", (Architecture,)),
    "eve_sites": ("site", (HookSite,)),
}


class Provided(msgspec.Struct, Generic[T], frozen=True):
    """One thing that a plugin provides, and the top-level package whose source computes it."""

    kind: str
    name: str
    version: int
    package: str
    value: T


class Registry:
    """Everything that a set of entry points provides. A plugin that fails to load is noted and left out."""

    def __init__(self, entries: Iterable[EntryPoint]) -> None:
        self.provided: list[Provided[Any]] = []
        self.broken: dict[str, str] = {}
        for entry in entries:
            try:
                self.provided += _load(entry)
            except Exception as error:  # whatever a stranger's import raises must not stop the others
                self.broken[f"{entry.name} ({entry.value})"] = f"{type(error).__name__}: {error}"

    def quantizer(self, name: str, wire_version: int | None = None) -> Provided[AnyQuantizer]:
        return self.find("quantizer", name, wire_version)

    def repair(self, name: str, wire_version: int | None = None) -> Provided[AnyRepair]:
        return self.find("repair", name, wire_version)

    def architecture(self, model_type: str) -> Provided[Architecture]:
        return self.find("architecture", model_type)

    def site(self, name: str) -> Provided[HookSite]:
        return self.find("site", name)

    def find(self, kind: str, name: str, version: int | None = None) -> Provided[Any]:
        """The one provider of that name, at `version` or else at its newest."""
        of_kind = [item for item in self.provided if item.kind == kind]
        named = [item for item in of_kind if item.name == name]
        if not named:
            broken = "".join(f"; plugin {plugin} failed to load: {why}" for plugin, why in self.broken.items())
            raise NotInstalled(f"unknown {kind} {name!r}; {suggest(name, {item.name for item in of_kind})}{broken}")
        packages = sorted({item.package for item in named})
        if len(packages) > 1 or len({item.version for item in named}) < len(named):
            raise PluginError(f"{kind} {name!r} is provided more than once, by {' and '.join(packages)}; uninstall one")
        by_version = {item.version: item for item in named}
        if version is not None and version not in by_version:
            raise NotInstalled(f"{kind} {name!r} has no wire version {version} here, only {sorted(by_version)}")
        return by_version[max(by_version) if version is None else version]


def _load(entry: EntryPoint) -> list[Provided[Any]]:
    # A manager for each plugin, so that a failure belongs to exactly one.
    manager = pluggy.PluginManager(hookspecs.GROUP)
    manager.add_hookspecs(hookspecs)
    manager.register(entry.load(), entry.name)
    manager.check_pending()
    package = entry.module.partition(".")[0]
    provided = []
    for hook, (kind, expected) in KINDS.items():
        for values in getattr(manager.hook, hook)():
            for value in values:
                name, version = value.name, getattr(value, "wire_version", 1)
                if not isinstance(value, expected):
                    raise PluginError(f"{hook} returned {value!r}, which is no instance of {expected[0].__name__}")
                provided.append(Provided(kind, name, version, package, value))
    return provided


@cache
def installed() -> Registry:
    """The plugins of this Python environment, loaded once."""
    return Registry(entry_points(group=hookspecs.GROUP))
