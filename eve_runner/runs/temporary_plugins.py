"""A run's plugins that are not installed: naming them, and taking them from a path for one reproduction.

Code is imported only from a path that the user gave, and only if its hash is the recorded one.
"""

import importlib
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import NamedTuple

from eve_plugins import installed, local
from eve_plugins.hookspecs import GROUP
from eve_plugins.registry import KINDS, forget_installed
from eve_runner.graph.code import OWN_PACKAGES, files_under, forget_source, package_id, source_id


class Plugins(NamedTuple):
    missing: list[str]
    notes: list[str]


@contextmanager
def temporary_plugins(code: Mapping[str, str], given: Sequence[Path]) -> Iterator[Plugins]:
    """`code` has the id of each package that ran."""
    present, outcome = {it.package for it in installed().provided}, Plugins([], [])
    with ExitStack() as stack:
        for package, id in code.items():
            if package in OWN_PACKAGES or (package in present and package_id(package) == id):
                continue
            if files := next((it for it in _sources(package, given) if source_id(it) == id), None):
                stack.enter_context(_lent(package, files, registered=package in present))
            elif package in present:
                outcome.notes.append(f"the plugin {package} is installed, but is not the code that ran ({id[:12]})")
            else:
                outcome.missing.append(
                    f"plugin {package}: it is not installed, and no path holds its source ({id[:12]}); "
                    "install it, or give its folder or file with --input"
                )
        yield outcome


def _sources(package: str, given: Sequence[Path]) -> Iterator[Mapping[str, bytes]]:
    """The package, module or single file itself, or a folder that holds it."""
    for path in (it.resolve() for it in given):
        for root in (path, *path.glob("*"), *path.glob("src/*")):
            if root.name in (package, f"{package}.py") or (root.suffix == ".py" and local.module_name(root) == package):
                yield files_under(root)


@contextmanager
def _lent(package: str, files: Mapping[str, bytes], registered: bool) -> Iterator[None]:
    """Installs the bytes that were hashed in a temporary folder, which the audit's fresh process sees too."""
    with TemporaryDirectory() as folder, ExitStack() as stack:
        paths = [Path(folder, name) for name in files]
        if local.module_name(paths[0]) == package:
            others = [it for it in local.listed() if local.module_name(it) != package]
            stack.enter_context(_variable(local.VARIABLE, [*others, paths[0]]))
        else:
            files = {**files, **({} if registered else _metadata(package, files))}
            stack.enter_context(_variable("PYTHONPATH", [folder, os.environ.get("PYTHONPATH")]))
            sys.path.insert(0, folder)
            stack.callback(sys.path.remove, folder)
        for name, data in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data)
        stack.callback(sys.modules.update, _forget(package))
        stack.callback(_forget, package)
        yield


def _metadata(package: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """What installing it would have written: an entry point for each module that implements a hook."""
    hook = re.compile(rf"def (?:{'|'.join(KINDS)})\(".encode())
    modules = [name.removesuffix(".py") for name, data in files.items() if name.endswith(".py") and hook.search(data)]
    entries = "".join(f"{it} = {it.removesuffix('/__init__').replace('/', '.')}\n" for it in modules)
    return {
        f"lent_{package}-0.dist-info/METADATA": f"Name: lent_{package}\nVersion: 0\n".encode(),
        f"lent_{package}-0.dist-info/entry_points.txt": f"[{GROUP}]\n{entries}".encode(),
    }


@contextmanager
def _variable(name: str, paths: Sequence[Path | str | None]) -> Iterator[None]:
    earlier = os.environ.get(name)
    os.environ[name] = os.pathsep.join(str(it) for it in paths if it)
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if earlier is None else {name: earlier})


def _forget(package: str) -> dict[str, ModuleType]:
    """Gives the package's modules, which are no longer imported."""
    forget_installed()
    forget_source()
    importlib.invalidate_caches()
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}
