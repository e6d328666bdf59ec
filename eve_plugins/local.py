"""Plugins in single files, for development. EVE_PLUGINS lists them, so that child processes find them too."""

import os
import re
import sys
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from eve_plugins.errors import PluginError

VARIABLE = "EVE_PLUGINS"


def listed() -> tuple[Path, ...]:
    return tuple(dict.fromkeys(Path(it).absolute() for it in os.environ.get(VARIABLE, "").split(os.pathsep) if it))


def module_name(path: Path) -> str:
    return "eve_local_" + re.sub(r"\W", "_", path.stem)


def import_file(path: Path) -> ModuleType:
    """Load a plugin's file once a process, like any import."""
    name = module_name(path)
    if name in sys.modules:
        if sys.modules[name].__file__ != str(path):
            raise PluginError(f"{sys.modules[name].__file__} has the same name; rename one of them")
        return sys.modules[name]
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    if spec is None or not path.is_file():
        raise PluginError("it is not a file")
    module = sys.modules[name] = module_from_spec(spec)
    try:
        # Not through the bytecode cache, which misses an edit that keeps the size and is made within a second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module
