"""The identity of the code that computes a step.

A package of plugins counts whole, `eve_plugins` too, since entry points name its modules and no import shows them. Of
the runner only the part that computes counts, so that a change to a report, a check or a command strands no work.
"""

import hashlib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from eve_runner.errors import EveError
from eve_runner.graph.imports import import_closure
from eve_store import canonical

RUNNER = "eve_runner"
OWN_PACKAGES = ("eve_plugins", RUNNER)

Scope = tuple[str, ...]
"""Patterns for paths in `eve_runner`. It stands for those files, the `CORE`, and all that they import."""

CORE: Scope = ("eve_runner/engine/*", "eve_runner/graph/executor.py")
ANY_OPERATION: Scope = ("eve_runner/*/operations/*", "eve_runner/eeb1/*", "eve_runner/inputs/*")
"""The scope of an operation that is not Eve's own, and may call any code of Eve's that computes."""


@cache
def source_files(package: str) -> Mapping[str, bytes]:
    """Reads every file of a top-level package or module, data included.

    They are read once a process, like the modules, so that a later edit is not credited to code already imported.
    """
    spec = find_spec(package)
    if spec is None or not (spec.submodule_search_locations or spec.origin):
        raise EveError(f"the source of the package {package!r} cannot be found")
    roots = [Path(root) for root in spec.submodule_search_locations or [str(spec.origin)]]
    return {name: data for root in roots for name, data in files_under(root).items()}


def files_under(root: Path) -> dict[str, bytes]:
    """Reads a package's folder or a module's file, by paths that start with its own name."""
    files = {}
    for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
        name = path.relative_to(root.parent)
        if path.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in name.parts):
            files[name.as_posix()] = path.read_bytes()
    return files


def closure_id(digests: Mapping[str, str]) -> str:
    """Gives one id for a set of files, from the SHA-256 of each."""
    return hashlib.sha256(canonical(dict(digests))).hexdigest()


def source_id(files: Mapping[str, bytes]) -> str:
    return closure_id({name: hashlib.sha256(data).hexdigest() for name, data in files.items()})


@cache
def package_id(package: str) -> str:
    return source_id(source_files(package))


def package_ids(packages: Iterable[str]) -> dict[str, str]:
    """Gives the ids of the whole source of Eve's own packages and of these plugins."""
    return {package: package_id(package) for package in sorted({*OWN_PACKAGES, *packages})}


def package_of(operation: str) -> str:
    """Gives the top-level package of a `module:function`."""
    return operation.partition(":")[0].partition(".")[0]


def is_plugins(operation: str) -> bool:
    return package_of(operation) not in OWN_PACKAGES


def scope_of(operation: str) -> Scope:
    """Gives the scope of a `module:function`. The operations of one kind of run share a folder, and so a scope."""
    parts = operation.split(".")
    is_own = parts[0] == RUNNER and parts[2:3] == ["operations"]
    return (f"eve_runner/{parts[1]}/operations/*",) if is_own else ANY_OPERATION


def step_scopes() -> list[Scope]:
    """Lists every scope that a step can have."""
    return sorted({ANY_OPERATION, *(scope_of(path.replace("/", ".")) for path in source_files(RUNNER))})


def computing_files(package: str, scope: Scope) -> Mapping[str, bytes]:
    """Gives the files of a package that count in this scope."""
    files = source_files(package)
    if package != RUNNER:
        return files
    roots = [path for path in files if any(fnmatchcase(path, pattern) for pattern in (*CORE, *scope))]
    return {path: files[path] for path in import_closure(files, roots)}


def code_ids(scope: Scope, packages: Iterable[str]) -> dict[str, str]:
    """Gives the ids of Eve's own code in this scope, and of these plugins."""
    return {
        package: _runner_id(scope) if package == RUNNER else package_id(package)
        for package in sorted({*OWN_PACKAGES, *packages})
    }


@cache
def _runner_id(scope: Scope) -> str:
    return source_id(computing_files(RUNNER, scope))


def forget_source() -> None:
    """Makes this module read every package again, for a process that has swapped one."""
    for cached in (source_files, package_id, _runner_id):
        cached.cache_clear()
