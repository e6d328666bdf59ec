"""The example specs that ship in the package."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

import msgspec

from eve_plugins.errors import suggest
from eve_runner.errors import EveError


class Example(msgspec.Struct, frozen=True):
    name: str
    description: str
    spec: str


def examples() -> list[Example]:
    folder = files("eve_runner") / "examples"
    specs = {
        it.name.removesuffix(".toml"): it.read_text("utf-8") for it in folder.iterdir() if it.name.endswith(".toml")
    }
    return [Example(name, spec.partition("\n")[0].lstrip("# "), spec) for name, spec in sorted(specs.items())]


def example(name: str) -> Example:
    by_name = {it.name: it for it in examples()}
    if name not in by_name:
        raise EveError(f"there is no example {name!r}; {suggest(name, by_name)}")
    return by_name[name]


def write_example(name: str, path: str | PathLike[str] | None = None) -> Path:
    """Write an example spec, by default to `NAME.toml`. A file with other content is never overwritten."""
    spec = example(name).spec.encode()
    file = Path(f"{name}.toml" if path is None else path)
    if not (file.is_file() and file.read_bytes() == spec):
        with file.open("xb") as output:
            output.write(spec)
    return file
