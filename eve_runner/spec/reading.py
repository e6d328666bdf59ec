"""Turns TOML into typed structs, with errors that give the field's path and a list of the defaults applied."""

import math
import re
import tomllib
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from eve_plugins.errors import suggest
from eve_runner.errors import EveError, SpecError
from eve_runner.spec.bounds import parse_toml, require_bounded

T = TypeVar("T")

MAX_SPEC_BYTES = 16 * 2**20

# `$` alone would let a final newline through.
ID_PATTERN = r"^[A-Za-z0-9._-]{1,128}$(?!\n)"
SHA256_PATTERN = r"^([0-9a-f]{64})?$(?!\n)"
PATTERNS = {
    ID_PATTERN: "is not an id: use 1 to 128 of the characters A-Z a-z 0-9 . _ -",
    SHA256_PATTERN: "is not a SHA-256: use 64 lower-case hexadecimal digits",
}


class Default(msgspec.Struct, frozen=True):
    """A field that the spec left out, and the value that it was given."""

    field: str
    value: Any


class SpecDocument(msgspec.Struct, frozen=True):
    """A parsed spec of any schema. Its relative paths start at `folder`."""

    table: dict[str, Any]
    text: str | None
    folder: Path
    path: Path | None = None

    def __post_init__(self) -> None:
        require_bounded(self.table)


def read_document(path: Path) -> SpecDocument:
    if path.stat().st_size > MAX_SPEC_BYTES:
        raise EveError(f"{path} is larger than a spec may be ({MAX_SPEC_BYTES // 2**20} MiB)")
    try:
        text = path.read_bytes().decode("utf-8-sig")
        return SpecDocument(parse_toml(text, str(path)), text, path.absolute().parent, path)
    except UnicodeDecodeError as error:
        raise SpecError("<toml>", f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SpecError("<toml>", f"{path}: {error}{_faulty_line(text, str(error))}") from None


def _faulty_line(text: str, message: str) -> str:
    """Quote the line that an error names, with escapes, since the fault is often a backslash or cannot be seen."""
    number = re.search(r"at line (\d+)", message)
    line = text.replace("\r\n", "\n").split("\n")[int(number[1]) - 1] if number else ""
    return f": {line!r:.200}" if line else ""


def convert(table: Any, kind: type[T], path: str = "") -> tuple[T, list[Default]]:
    """Check `table` against `kind`. `path` is where the table sits in its spec."""
    defaults = list(_walk(table, inspect.type_info(kind), path))
    try:
        return msgspec.convert(table, kind), defaults
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        field = (path + inner.rstrip("`")).lstrip(".") or "<toml>"
        if problem == "Expected `array`, got `object`":
            problem = "is a list; give each of its tables a heading in double brackets, [[like this]]"
        raise SpecError(field, problem[0].lower() + problem[1:]) from None


def _walk(value: Any, kind: inspect.Type, path: str) -> Iterator[Default]:
    """Yield the defaults, and raise the errors for which msgspec's own message would not name the remedy."""
    if isinstance(value, float) and not math.isfinite(value):
        raise SpecError(path, f"must be finite, not {value}")
    match kind, value:
        case inspect.Metadata(), _:
            yield from _walk(value, kind.type, path)
        case inspect.UnionType(), str() if value.isdigit() and _takes_integers_but_no_free_text(kind):
            raise SpecError(path, f"{value!r} is text; write the number without quotes")
        case inspect.UnionType(), _:
            for member in _members(value, kind, path):
                yield from _walk(value, member, path)
        case inspect.StructType(), dict():
            yield from _walk_table(value, kind, path)
        case inspect.CollectionType(), list() | tuple():
            for index, item in enumerate(value):
                yield from _walk(item, kind.item_type, f"{path}[{index}]")
        case inspect.DictType(), dict():
            for key, item in value.items():
                yield from _walk(item, kind.value_type, _child(path, key))
        case inspect.LiteralType(), str() if value not in kind.values:
            raise SpecError(path, f"unknown value {value!r}; {suggest(value, map(str, kind.values))}")
        case inspect.StrType(pattern=str(pattern)), str() if not re.search(pattern, value):
            raise SpecError(path, f"{value!r} {PATTERNS.get(pattern, f'does not match {pattern}')}")


def _walk_table(table: dict[str, Any], kind: inspect.StructType, path: str) -> Iterator[Default]:
    fields = {field.encode_name: field for field in kind.fields}
    for key in table:
        if key not in fields and key != kind.tag_field:
            raise SpecError(_child(path, key), f"unknown key; {suggest(key, fields)}")
    for key, field in fields.items():
        if key in table:
            yield from _walk(table[key], field.type, _child(path, key))
        elif field.required:
            raise SpecError(_child(path, key), "is required")
        elif field.default is not msgspec.NODEFAULT or field.default_factory is not msgspec.NODEFAULT:  # else UNSET
            value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
            yield from _leaves(_child(path, key), msgspec.to_builtins(value))


def _leaves(path: str, value: Any) -> Iterator[Default]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(_child(path, key), item)
    elif value is not None:
        yield Default(path, value)


def _members(value: Any, union: inspect.UnionType, path: str) -> list[inspect.Type]:
    """Return the members of a union that `value` has to satisfy: of several tagged tables, the one that it names."""
    tagged = {str(member.tag): member for member in union.types if isinstance(member, inspect.StructType)}
    if len(tagged) < 2 or not isinstance(value, dict):
        return list(union.types)
    tag_field = str(next(iter(tagged.values())).tag_field)
    tag = str(value.get(tag_field, ""))
    if tag not in tagged:
        problem = f"unknown value {tag!r}" if tag else "is required"
        raise SpecError(_child(path, tag_field), f"{problem}; {suggest(tag, tagged)}")
    return [tagged[tag]]


def _takes_integers_but_no_free_text(union: inspect.UnionType) -> bool:
    members = {type(it.type if isinstance(it, inspect.Metadata) else it) for it in union.types}
    return inspect.IntType in members and inspect.StrType not in members


def _child(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def set_field(table: dict[str, Any], field: str, value: Any) -> None:
    """Set the value at a path such as `data.fresh[1].path`."""
    table_of(table, field)[_keys(field)[-1]] = value


def table_of(table: dict[str, Any], field: str) -> Any:
    """Return the table or list that holds a field."""
    return reduce(getitem, _keys(field)[:-1], table)


def _keys(field: str) -> list[Any]:
    return [int(part) if part.isdigit() else part for part in re.findall(r"[^.\[\]]+", field)]
