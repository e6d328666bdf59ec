"""The identity of the code that computes a step."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from eve_runner.errors import EveError
from eve_store import canonical

OWN_PACKAGES = ("eve_plugins", "eve_runner")


@cache
def source_files(package: str) -> Mapping[str, bytes]:
    """Every file of a top-level package or module, data included.

    Read once a process, like the modules themselves, so that a later edit is not credited to code already imported.
    """
    spec = find_spec(package)
    if spec is None or not (spec.submodule_search_locations or spec.origin):
        raise EveError(f"the source of the package {package!r} cannot be found")
    roots = [Path(root) for root in spec.submodule_search_locations or [str(spec.origin)]]
    return {name: data for root in roots for name, data in files_under(root).items()}


def files_under(root: Path) -> dict[str, bytes]:
    """A package's folder or a module's file, by paths that start with its own name."""
    files = {}
    for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
        name = path.relative_to(root.parent)
        if path.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in name.parts):
            files[name.as_posix()] = path.read_bytes()
    return files


def closure_id(digests: Mapping[str, str]) -> str:
    """One id for a package, from the SHA-256 of each of its files."""
    return hashlib.sha256(canonical(dict(digests))).hexdigest()


def source_id(files: Mapping[str, bytes]) -> str:
    return closure_id({name: hashlib.sha256(data).hexdigest() for name, data in files.items()})


@cache
def package_id(package: str) -> str:
    return source_id(source_files(package))


def code_ids(packages: Iterable[str]) -> dict[str, str]:
    """The ids of Eve's own computing packages and of these plugins."""
    return {package: package_id(package) for package in sorted({*OWN_PACKAGES, *packages})}
