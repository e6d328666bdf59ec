"""Defines the types and tables that studies and experiments share."""

from collections.abc import Iterable
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta

from eve_runner.errors import SpecError
from eve_runner.spec.reading import ID_PATTERN, SHA256_PATTERN

Id: TypeAlias = Annotated[str, Meta(pattern=ID_PATTERN)]
Sha256: TypeAlias = Annotated[str, Meta(pattern=SHA256_PATTERN)]
"""A hash that a file must have. The empty string pins nothing."""
Count: TypeAlias = Annotated[int, Meta(ge=0)]
Positive: TypeAlias = Annotated[int, Meta(ge=1)]
Share: TypeAlias = Annotated[float, Meta(ge=0)]
Threads: TypeAlias = Annotated[int, Meta(ge=0, le=1024)]
"""A number of threads, where zero means every core that the process may use."""
Mode: TypeAlias = Literal["reference", "planned", "planned-fused"]
Device: TypeAlias = Literal["cpu", "cuda"]
Dtype: TypeAlias = Literal["float32", "bfloat16", "float16"]


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Base of every table of a spec."""


class Header(Table, frozen=True, kw_only=True):
    name: Id
    description: str = ""
    seed: Count = 0


class Hardware(Table, frozen=True, kw_only=True):
    """The keys of `[execution]` that say where and how the model runs."""

    mode: Mode = "planned-fused"
    threads: Threads = 0
    device: Device = "cpu"
    dtype: Dtype = "float32"
    tf32: bool = False
    blocks: Literal["auto", "resident", "streamed"] = "auto"


class ExpectedFile(Table, frozen=True, kw_only=True):
    size: Count | None = None
    sha256: Sha256 = ""


class ModelTable(Table, frozen=True, kw_only=True):
    """A model on the Hub (`id`, `revision`) or on disk (`path`), with optional pins by file name."""

    id: str | None = None
    revision: str | None = None
    path: str | None = None
    files: dict[str, ExpectedFile] = {}

    def check(self) -> None:
        if (self.id is None) == (self.path is None):
            raise SpecError("model", "give exactly one of `id` and `path`")
        if self.id is not None and self.id.startswith(("/", ".", "~")):
            raise SpecError("model.id", "names a model on the Hub; give a folder as `path`")
        if self.revision is not None and self.id is None:
            raise SpecError("model.revision", "goes with `id`, not with `path`")


def require_unique(ids: Iterable[tuple[str, str]]) -> None:
    """Refuse a repeated id. `ids` holds pairs of a field's path and its value."""
    seen: dict[str, str] = {}
    for field, value in ids:
        if seen.setdefault(value, field) != field:
            raise SpecError(field, f"{value!r} is already used at {seen[value]}")


def require_pin(field: str, what: str, expected: str | int | None, actual: str | int) -> None:
    if expected not in (None, "", actual):
        raise SpecError(field, f"{what} is {actual}, not the pinned {expected}")
