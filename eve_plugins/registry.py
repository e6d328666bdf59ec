"""Finding the installed plugins."""

import os
from collections.abc import Iterable
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

import msgspec
import pluggy
from msgspec import inspect

from eve_plugins import hookspecs, local
from eve_plugins.contracts import (
    AnyQuantizer,
    AnyRepair,
    Configurable,
    Family,
    GroupQuantizer,
    Options,
    Quantizer,
    Repair,
    Retuning,
    Statistic,
)
from eve_plugins.errors import NotInstalled, PluginError, suggest
from eve_plugins.exports import ExportFormat
from eve_plugins.files import holds_file
from eve_plugins.metrics.metric import Metric
from eve_plugins.operations.operation import Operation
from eve_plugins.sites.architecture import Architecture
from eve_plugins.sites.site import HookSite

T = TypeVar("T")

# What each hook provides: the word for it in messages, and the classes that it may be.
KINDS: dict[str, tuple[str, tuple[type, ...]]] = {
    "eve_run_kinds": ("run", (hookspecs.NamedRunKind,)),
    "eve_quantizers": ("quantizer", (Quantizer, GroupQuantizer)),
    "eve_repairs": ("repair", (Repair, Retuning)),
    "eve_architectures": ("architecture", (Architecture,)),
    "eve_sites": ("site", (HookSite,)),
    "eve_operations": ("operation", (Operation,)),
    "eve_metrics": ("metric", (Metric,)),
    "eve_export_formats": ("format", (ExportFormat,)),
}
RESERVED_OPTIONS = ("kind", "version")
"""These keys share a table with the options of an operation, a metric or a format."""


class Provided(msgspec.Struct, Generic[T], frozen=True):
    """This pairs one thing that a plugin provides with the top-level package whose source computes it."""

    kind: str
    name: str
    version: int
    package: str
    value: T
    libraries: tuple[str, ...] = ()
    """The distributions that its module declares."""


class Registry:
    """A registry holds all that some entry points and files provide. It notes and skips a plugin that fails to load."""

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
        """List the broken plugins, to end a message about something that one of them might have provided."""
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
        """Find the one provider of that name, at `version` or else at its newest."""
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
            word = "wire version" if isinstance(named[0].value, Family) else "version"
            raise NotInstalled(f"{kind} {name!r} has no {word} {version} here, only {sorted(by_version)}")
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
                if isinstance(value, Configurable):
                    _check_declarations(value)
                named: Any = value
                version = getattr(value, "wire_version" if isinstance(value, Family) else "version", 1)
                provided.append(Provided(kind, named.name, version, package, value))
    libraries = _declared_libraries(manager)
    if libraries and not provided:
        raise PluginError("eve_libraries belongs in the module whose hooks provide the plugins that use them")
    return [msgspec.structs.replace(it, libraries=libraries) for it in provided]


def _declared_libraries(manager: pluggy.PluginManager) -> tuple[str, ...]:
    lists = manager.hook.eve_libraries()
    for names in lists:
        if not isinstance(names, list | tuple) or not all(isinstance(it, str) and it for it in names):
            raise PluginError(f"eve_libraries returned {names!r}, which is no list of distributions' names")
    return tuple(name for names in lists for name in names)


def _check_declarations(value: Configurable[Any]) -> None:
    who = type(value).__name__
    if not isinstance(getattr(value, "name", None), str):
        raise PluginError(f"{who} has no `name`")
    if not (isinstance(value.options, type) and issubclass(value.options, Options)):
        raise PluginError(f"the `options` of {who} are no subclass of Options")
    if isinstance(value, Family):
        _check_needs(who, value)
    elif isinstance(value, Operation | Metric | ExportFormat):
        _check_table_keys(who, value)


def _check_table_keys(who: str, value: Operation[Any] | Metric[Any] | ExportFormat[Any]) -> None:
    if type(value.version) is not int or value.version < 1:
        raise PluginError(f"the `version` of {who} must be an integer from 1, not {value.version!r}")
    options = inspect.type_info(value.options)
    assert isinstance(options, inspect.StructType)
    fields = {
        it.encode_name: it.type.type if isinstance(it.type, inspect.Metadata) else it.type for it in options.fields
    }
    for key in fields.keys() & RESERVED_OPTIONS:
        raise PluginError(f"{who} has an option called `{key}`, which is a key of Eve's; rename it")
    if holds_file(options):
        raise PluginError(f"{who} has a PinnedFile option, which only quantizers and repairs can have")
    strength = value.strength if isinstance(value, Operation) else None
    if strength is not None and not isinstance(fields.get(strength), inspect.FloatType):
        raise PluginError(f"the `strength` of {who} is {strength!r}, which names no option of the type float")


def _check_needs(who: str, family: Family[Any]) -> None:
    if isinstance(family.needs, str):
        raise PluginError(f"the `needs` of {who} must be a tuple: ({family.needs!r},)")
    for statistic in set(family.needs) - set(get_args(Statistic)):
        raise PluginError(f"{who} needs the unknown statistic {statistic!r}; {suggest(statistic, get_args(Statistic))}")


def installed() -> Registry:
    """Return the plugins of this Python environment and of the files that EVE_PLUGINS lists. Each is loaded once."""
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
