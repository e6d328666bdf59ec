"""Following the imports of Eve's own source without running it.

The patterns rely on the formatter's layout, and take a few milliseconds where a parser takes a hundred. A test holds
them to an independent import graph.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

_FOR_TYPES_ONLY = re.compile(rb"^if TYPE_CHECKING:\r?\n(?:(?: .*|\r?)\n)*", re.MULTILINE)
_IMPORT = re.compile(rb"\n *(?:from (eve_[\w.]+) import (\([^)]*\)|.*)|import (eve_[\w.]+))")


def import_closure(files: Mapping[str, bytes], roots: Iterable[str]) -> list[str]:
    """Lists the `roots` and every file that importing them can run, through imports inside functions too."""
    found, pending = set[str](), list(roots)
    while pending:
        if (path := pending.pop()) not in found and path in files:
            found.add(path)
            pending += _with_packages(path.removesuffix(".py").replace("/", "."))
            if path.endswith(".py"):
                pending += (file for module in _imported(files[path]) for file in _with_packages(module))
    return sorted(found)


def _imported(source: bytes) -> Iterator[str]:
    """Yields each dotted name that may be a module, since `from a import b` can import one."""
    for package, names, module in _IMPORT.findall(b"\n" + _FOR_TYPES_ONLY.sub(b"", source)):
        yield (package or module).decode()
        yield from (f"{package.decode()}.{name}" for name in re.findall(r"\w+", names.decode()))


def _with_packages(module: str) -> Iterator[str]:
    """Yields the files that the module and the packages above it can have."""
    parts = module.split(".")
    yield "/".join(parts) + ".py"
    yield from ("/".join([*parts[:end], "__init__.py"]) for end in range(1, len(parts) + 1))
