"""Finding the installed plugins."""

import os
from collections.abc import Iterable
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

import msgspec
import pluggy

from eve_plugins import hookspecs, local
from eve_plugins.contracts import (
    AnyQuantizer,
    AnyRepair,
    Family,
    GroupQuantizer,
    Options,
    Quantizer,
    Repair,
    Retuning,
    Statistic,
)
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
    """Everything that some entry points and files provide. A plugin that fails to load is noted and left out."""

    def __init__(self, entries: Iterable[EntryPoint], files: Iterable[Path] = ()) -> None:
        self.provided: list[Provided[Any]] = []
        self.broken: dict[str, str] = {}
        sources = [(f"{it.name} ({it.value})", it.module.partition(".")[0], it.load) for it in entries]
        sources += [(str(path), local.module_name(path), partial(local.import_file, path)) for path in files]
        for plugin, package, load in sources:
            try:
                self.provided += _provided(load(), package)
            except (Exception, SystemExit) as error:  # whatever a stranger's import raises must not stop the others
                self.broken[plugin] = f"{type(error).__name__}: {error}"

    def failures(self) -> str:
        """The end of a message about something that is missing, and that a broken plugin might have provided."""
        return "".join(f"; plugin {plugin} failed to load: {why}" for plugin, why in self.broken.items())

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
            nearest = suggest(name, {item.name for item in of_kind})
            raise NotInstalled(f"unknown {kind} {name!r}; {nearest}{self.failures()}")
        packages = sorted({item.package for item in named})
        if len(packages) > 1 or len({item.version for item in named}) < len(named):
            raise PluginError(f"{kind} {name!r} is provided more than once, by {' and '.join(packages)}; uninstall one")
        by_version = {item.version: item for item in named}
        if version is not None and version not in by_version:
            raise NotInstalled(f"{kind} {name!r} has no wire version {version} here, only {sorted(by_version)}")
        return by_version[max(by_version) if version is None else version]


def _provided(plugin: object, package: str) -> list[Provided[Any]]:
    # A manager for each plugin, so that a failure belongs to exactly one.
    manager = pluggy.PluginManager(hookspecs.GROUP)
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    manager.check_pending()
    provided = []
    for hook, (kind, expected) in KINDS.items():
        for values in getattr(manager.hook, hook)():
            for value in values:
                if not isinstance(value, expected):
                    raise PluginError(f"{hook} returned {value!r}, which is no instance of {expected[0].__name__}")
                if isinstance(value, Family):
                    _check_family(value)
                named: Any = value
                provided.append(Provided(kind, named.name, getattr(value, "wire_version", 1), package, value))
    return provided


def _check_family(family: Family[Any]) -> None:
    who = type(family).__name__
    if not isinstance(getattr(family, "name", None), str):
        raise PluginError(f"{who} has no `name`")
    if not (isinstance(family.options, type) and issubclass(family.options, Options)):
        raise PluginError(f"the `options` of {who} are no subclass of Options")
    if isinstance(family.needs, str):
        raise PluginError(f"the `needs` of {who} must be a tuple: ({family.needs!r},)")
    for statistic in set(family.needs) - set(get_args(Statistic)):
        raise PluginError(f"{who} needs the unknown statistic {statistic!r}; {suggest(statistic, get_args(Statistic))}")


def installed() -> Registry:
    """The plugins of this Python environment, and those in the files that EVE_PLUGINS lists. Each is loaded once."""
    return _registry(local.listed())


def use_plugin(file: str | os.PathLike[str]) -> None:
    """Add a plugin in a single Python file to EVE_PLUGINS, for this process and those that it starts."""
    path = Path(file).absolute()
    if os.pathsep in str(path):
        raise PluginError(f"the path of a plugin cannot hold {os.pathsep!r}: {path}")
    files = tuple(dict.fromkeys([*local.listed(), path]))
    alone = Registry([], [path])
    if not alone.provided:
        why = alone.broken.get(str(path), "it has no function marked with `hookimpl` that returns something")
        raise PluginError(f"plugin {path} failed to load: {why}")
    os.environ[local.VARIABLE] = os.pathsep.join(map(str, files))


def forget_installed() -> None:
    """Makes `installed` look again, for a process that has added a plugin to its path or removed one."""
    _registry.cache_clear()


@cache
def _registry(files: tuple[Path, ...]) -> Registry:
    return Registry(entry_points(group=hookspecs.GROUP), files)
