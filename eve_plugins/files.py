"""Files as options: a spec gives a path, and the family gets the bytes that were hashed."""

import hashlib
import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import inspect

from eve_plugins.errors import PluginError

T = TypeVar("T")

_CONTENTS: dict[str, bytes] = {}
"""Pinned bytes stay here by SHA-256 as long as the process, like a plugin's code, since records only name them."""


class PinnedFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An option that names a file has this type. It has no path, so what is read is what was hashed."""

    size: int
    sha256: str

    @classmethod
    def of(cls, data: bytes) -> "PinnedFile":
        pinned = cls(len(data), hashlib.sha256(data).hexdigest())
        _CONTENTS.setdefault(pinned.sha256, bytes(data))
        return pinned

    def read_bytes(self) -> bytes:
        if self.sha256 not in _CONTENTS:
            raise PluginError(f"the file of an option ({self.size:,} bytes, SHA-256 {self.sha256[:12]}) is not at hand")
        return _CONTENTS[self.sha256]

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def open(self) -> io.BytesIO:
        return io.BytesIO(self.read_bytes())


class BadFileOption(PluginError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field, self.problem = field, problem


def pin_path(field: str, path: Path) -> PinnedFile:
    if not path.is_file():
        raise BadFileOption(field, f"{path} is not a file")
    try:
        return PinnedFile.of(path.read_bytes())
    except OSError as error:
        raise BadFileOption(field, f"{path} cannot be read: {error.strerror}") from None


def file_paths(table: Any, options: type, field: str = "") -> dict[str, str]:
    """Find the path that `table` gives wherever the type `options` has a PinnedFile, by the option's field."""
    return dict(_file_paths(table, inspect.type_info(options), field))


def holds_file(kind: object, within: tuple[int, ...] = ()) -> bool:
    """Tell whether a type, as `msgspec.inspect` describes it, has a PinnedFile anywhere inside."""
    if isinstance(kind, inspect.StructType) and issubclass(kind.cls, PinnedFile):
        return True
    parts = msgspec.structs.astuple(kind) if isinstance(kind, inspect.Type | inspect.Field) else kind
    if not isinstance(parts, tuple) or id(kind) in within:  # a type may contain itself
        return False
    return any(holds_file(part, (*within, id(kind))) for part in parts)


def with_pins(table: T, pins: Mapping[str, PinnedFile], field: str = "") -> T:
    """Put `pins`, which is by field, in place of the paths in `table`."""
    return substitute(table, msgspec.to_builtins(pins), field)


def pins_in(table: Any) -> list[PinnedFile]:
    """List the pinned files that some plain values name, and whose bytes are at hand."""
    return [PinnedFile(len(_CONTENTS[text]), text) for _, text in strings(table) if text in _CONTENTS]


def strings(value: Any, field: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string among some plain values, with its field."""
    if isinstance(value, str):
        yield field, value
    for key, item in _items(value):
        yield from strings(item, _child(field, key))


def substitute(value: T, changes: Mapping[str, Any], field: str = "") -> T:
    """Copy some plain values, with others at the fields of `changes`."""
    items = {key: substitute(item, changes, _child(field, key)) for key, item in _items(value)}
    copy = dict(zip(value, items.values(), strict=True)) if isinstance(value, dict) else list(items.values())
    changed: T = changes.get(field, copy if items else value)
    return changed


def _items(value: Any) -> list[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return [(str(key), item) for key, item in value.items()]
    return list(enumerate(value)) if isinstance(value, list | tuple) else []


def _child(field: str, key: str | int) -> str:
    """No two places share a field, and each field can name a folder of an archive."""
    if isinstance(key, int):
        return f"{field}[{key}]"
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", key):
        return f"{field}.{key}" if field else key
    return f"{field}['{quote(key, safe='')}']"


def _file_paths(value: Any, kind: inspect.Type, field: str) -> Iterator[tuple[str, str]]:
    match kind:
        case inspect.Metadata():
            yield from _file_paths(value, kind.type, field)
        case inspect.UnionType():
            members = [it.type if isinstance(it, inspect.Metadata) else it for it in kind.types]
            if not any(isinstance(it, inspect.LiteralType) and value in it.values for it in members):
                for member in members:
                    yield from _file_paths(value, member, field)
        case inspect.StructType() if issubclass(kind.cls, PinnedFile):
            if isinstance(value, dict):
                raise BadFileOption(field, "is a file; give its path as a string")
            if isinstance(value, str | os.PathLike):
                yield field, os.fspath(value)
        case _:
            for key, item in _items(value):
                inner = _item_type(value, kind, key)
                for found in _file_paths(item, inner, _child(field, key)) if inner else ():
                    if isinstance(kind, inspect.SetType | inspect.FrozenSetType):
                        raise BadFileOption(field, "a set of files has no order to hash; make the option a list")
                    yield found


def _item_type(value: Any, kind: inspect.Type, key: str | int) -> inspect.Type | None:
    match kind, key:
        case inspect.CollectionType(), int():
            return kind.item_type
        case inspect.TupleType(), int() if key < len(kind.item_types):
            return kind.item_types[key]
        case inspect.DictType(), str():
            return kind.value_type
        case inspect.StructType(tag_field=str(tag_field)), str() if value.get(tag_field, kind.tag) != kind.tag:
            return None
        case inspect.StructType() | inspect.DataclassType() | inspect.TypedDictType() | inspect.NamedTupleType(), _:
            return next((it.type for place, it in enumerate(kind.fields) if key in (place, it.encode_name)), None)
    return None
