"""A study's spec, and every check of it that needs no model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from eve_plugins import Options, PinnedFile, PluginError, installed
from eve_plugins.errors import suggest
from eve_plugins.files import BadFileOption, file_paths, substitute, with_pins
from eve_runner.errors import SpecError
from eve_runner.spec.reading import Default, SpecDocument, convert
from eve_runner.spec.tables import (
    Count,
    Hardware,
    Header,
    Id,
    ModelTable,
    Positive,
    Sha256,
    Share,
    Table,
    Threads,
    require_unique,
)

Stage: TypeAlias = Literal["inputs", "teacher", "bases", "repairs", "selection", "audit", "freeze", "evaluate"]
STAGES: tuple[Stage, ...] = get_args(Stage)

# Near where the records of a window and of a trace would pass the store's limit, which only a run's end would show.
MAX_SAMPLED_TOKENS = 2**25
MAX_CANDIDATES = 10_000


class WindowTable(Table, frozen=True, kw_only=True):
    """A run of tokens: from a file (`path`), from a dataset's split, or drawn from the model (`sampled`)."""

    path: str | None = None
    dataset: str | None = None
    config: str | None = None
    split: str | None = None
    revision: str | None = None
    column: str = "text"
    sampled: bool = False
    start: Count = 0
    tokens: Positive | Literal["all"]
    """`all` takes every whole context from `start` on."""
    context: Annotated[int, Meta(ge=2)] = 128
    expected_sha256: Sha256 = ""
    expected_split_sha256: Sha256 = ""

    def check(self, field: str) -> None:
        if (self.path is not None) + (self.dataset is not None) + self.sampled != 1:
            raise SpecError(field, "give exactly one of `path`, `dataset` and `sampled = true`")
        if self.dataset is not None and self.split is None:
            raise SpecError(f"{field}.split", "is required with `dataset`")
        for key in ("config", "split", "revision"):
            if self.dataset is None and getattr(self, key) is not None:
                raise SpecError(f"{field}.{key}", "goes with `dataset`")
        if self.sampled and (self.start or self.expected_split_sha256 or self.tokens == "all"):
            raise SpecError(field, "sampled text has no `start` and no whole split; give a number of `tokens`")
        if self.tokens != "all" and self.tokens % self.context:
            raise SpecError(f"{field}.tokens", f"{self.tokens} is not a multiple of the context, {self.context}")


class CalibrationTable(WindowTable, frozen=True, kw_only=True):
    development_contexts: Positive
    """The last ones. They choose among candidates, and no repair is trained on them."""
    base_fit: Literal["train", "all"] = "train"


class FreshTable(WindowTable, frozen=True, kw_only=True):
    id: Id = "fresh"
    previously_seen: bool = False
    allow_shared_tokens: Count = 0
    """How many of its tokens may lie in passages that calibration has too, such as a corpus's boilerplate."""


class DataTable(Table, frozen=True, kw_only=True):
    calibration: CalibrationTable
    fresh: FreshTable | Annotated[list[FreshTable], Meta(min_length=1)]


class TargetTable(Table, frozen=True, kw_only=True):
    blocks: Annotated[list[Count], Meta(min_length=1)] | Literal["all"]
    embeddings: bool = False
    """The token embeddings too, and with them a tied head, which is counted once."""
    head: bool = False
    """An untied head too."""
    expected_sha256: dict[str, Sha256] = {}
    """By projection, such as `0.down`: of its weight as little-endian FP32 [out, in]."""


class FamilyTable(Table, frozen=True, kw_only=True):
    id: Id
    family: str
    options: dict[str, Any] = {}
    """In a spec these are the table's other keys."""


class BaseTable(FamilyTable, frozen=True, kw_only=True):
    pass


class RepairTable(FamilyTable, frozen=True, kw_only=True):
    bases: Annotated[list[Id], Meta(min_length=1)] | Literal["all"] = "all"
    epochs: Annotated[int, Meta(ge=0, le=1000)] = 4
    projection: str = "down"
    """In each target block; or `all` of them."""
    learning_rate: Annotated[float, Meta(gt=0)] = 0.02
    batch_contexts: Positive = 4


class RoleTable(Table, frozen=True, kw_only=True):
    id: Id
    cap: Id | Positive
    """The complete envelope of the bare base with this id, or a number of bytes."""


class Tolerances(Table, frozen=True, kw_only=True):
    audit: Share = 1e-4
    """Nats between a recorded KL and its replay; a share of that KL where it is over one."""
    kl: Share = 0.1
    """This and the next two: the share by which a reproduction may differ and still be equivalent."""
    nll: Share = 0.01
    bytes: Share = 0.005
    scatter: Annotated[float, Meta(ge=1)] = 3
    """How many times its tolerance a loss may be off, where the scatter of its contexts explains that."""


class ExecutionTable(Hardware, frozen=True, kw_only=True):
    stage_threads: dict[str, Threads] = {}
    gradients: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is BF16 where the processor multiplies it natively."""


class StudySpec(Table, frozen=True, kw_only=True):
    schema: Literal["eve.study.v1"]
    study: Header
    model: ModelTable
    data: DataTable
    target: TargetTable
    bases: Annotated[list[BaseTable], Meta(min_length=1)]
    repairs: list[RepairTable] = []
    roles: list[RoleTable] = []
    tolerances: Tolerances = Tolerances()
    execution: ExecutionTable = ExecutionTable()

    @property
    def fresh(self) -> dict[str, FreshTable]:
        """Gives the fresh windows, by their fields' paths."""
        if isinstance(self.data.fresh, list):
            return {f"data.fresh[{index}]": table for index, table in enumerate(self.data.fresh)}
        return {"data.fresh": self.data.fresh}

    @property
    def windows(self) -> dict[str, WindowTable]:
        return {"data.calibration": self.data.calibration, **self.fresh}

    @property
    def checkpoints(self) -> int:
        return sum((it.epochs + 1) * len(self.bases if it.bases == "all" else it.bases) for it in self.repairs)


F = TypeVar("F", bound=FamilyTable)
FAMILY_TABLES: dict[str, tuple[str, type[FamilyTable]]] = {
    "bases": ("quantizer", BaseTable),
    "repairs": ("repair", RepairTable),
}


def read_spec(document: SpecDocument) -> tuple[StudySpec, list[Default]]:
    """Gives the spec with every family's options resolved, and the defaults that went into it."""
    table = dict(document.table)
    for key, (_, kind) in FAMILY_TABLES.items():
        if isinstance(table.get(key), list):
            _limit_candidates(key, len(table[key]))  # before the time that it takes to read them
            table[key] = [_gather_options(entry, kind) for entry in table[key]]
    try:
        spec, defaults = convert(table, StudySpec)
    except SpecError as error:  # an option is written beside the table's own keys
        raise SpecError(error.field.replace("].options.", "]."), error.problem) from None
    _limit_candidates("repairs", len(spec.bases) + spec.checkpoints)
    spec = replace(
        spec,
        bases=_resolve_options("bases", spec.bases, defaults),
        repairs=_resolve_options("repairs", spec.repairs, defaults),
    )
    _check(spec)
    return spec, defaults


def written(spec: StudySpec) -> dict[str, Any]:
    """Gives the table that `read_spec` turns back into this spec."""
    table: dict[str, Any] = msgspec.to_builtins(spec)
    for key in FAMILY_TABLES:
        table[key] = [{**entry.pop("options"), **entry} for entry in table[key]]
    return table


def check_split(table: CalibrationTable, contexts: int) -> None:
    if table.development_contexts >= contexts:
        problem = f"{table.development_contexts} of the {contexts} contexts would leave none to train on"
        raise SpecError("data.calibration.development_contexts", problem)


@contextmanager
def naming_the_option() -> Iterator[None]:
    try:
        yield
    except BadFileOption as error:
        raise SpecError(error.field, error.problem) from None


def _limit_candidates(field: str, count: int) -> None:
    if count > MAX_CANDIDATES:
        problem = f"{count:,} candidates are over the limit of {MAX_CANDIDATES:,}"
        raise SpecError(field, f"{problem}; each base is one, and so is each epoch of a repair on each of its bases")


def _gather_options(entry: Any, kind: type[FamilyTable]) -> Any:
    if not isinstance(entry, dict):
        return entry
    own = set(kind.__struct_fields__) - {"options"}
    options = {key: value for key, value in entry.items() if key not in own}
    return {key: value for key, value in entry.items() if key in own} | {"options": options}


def _resolve_options(key: str, tables: list[F], defaults: list[Default]) -> list[F]:
    kind, table_type = FAMILY_TABLES[key]
    resolved = []
    for index, table in enumerate(tables):
        try:
            options_type = installed().find(kind, table.family).value.options
        except PluginError as error:
            raise SpecError(f"{key}[{index}].family", str(error)) from None
        known = {field.encode_name for field in msgspec.structs.fields(options_type)}
        for name in sorted(table.options.keys() - known):
            choices = known | set(table_type.__struct_fields__) - {"options"}
            raise SpecError(f"{key}[{index}].{name}", f"unknown key; {suggest(name, choices)}")
        options, applied = _read_options(f"{key}[{index}]", table.options, options_type)
        defaults += applied
        resolved.append(replace(table, options=options))
    return resolved


def _read_options(field: str, table: dict[str, Any], kind: type[Options]) -> tuple[dict[str, Any], list[Default]]:
    """Reads a family's options. A file stays a path, and is not opened."""
    with naming_the_option():
        paths = file_paths(table, kind, field)
    options, applied = convert(with_pins(table, dict.fromkeys(paths, PinnedFile(0, "")), field), kind, field)
    resolved = substitute(msgspec.to_builtins(options), paths, field)
    with naming_the_option():
        for defaulted in sorted(file_paths(resolved, kind, field).keys() - paths.keys()):
            raise SpecError(defaulted, "is required: a file cannot be a default, whose path would be published")
    return resolved, applied


def _check(spec: StudySpec) -> None:
    spec.model.check()
    sampled = 0
    for field, window in spec.windows.items():
        window.check(field)
        sampled += int(window.tokens) if window.sampled else 0
        if sampled > MAX_SAMPLED_TOKENS:
            problem = f"the study would sample {sampled:,} tokens, which is over the limit of {MAX_SAMPLED_TOKENS:,}"
            raise SpecError(f"{field}.tokens", problem)
    calibration = spec.data.calibration
    if calibration.tokens != "all":
        check_split(calibration, calibration.tokens // calibration.context)
    fresh_ids = [(f"{field}.id", table.id) for field, table in spec.fresh.items()]
    require_unique([("data.calibration", "calibration"), *fresh_ids])
    for key in ("bases", "repairs", "roles"):
        require_unique((f"{key}[{index}].id", table.id) for index, table in enumerate(getattr(spec, key)))

    mentions = [(f"roles[{index}].cap", role.cap) for index, role in enumerate(spec.roles) if isinstance(role.cap, str)]
    for index, repair in enumerate(spec.repairs):
        if repair.bases != "all":
            listed = [(f"repairs[{index}].bases[{place}]", base) for place, base in enumerate(repair.bases)]
            require_unique(listed)
            mentions += listed
    bases = {base.id for base in spec.bases}
    for field, base in mentions:
        if base not in bases:
            raise SpecError(field, f"no base has the id {base!r}; {suggest(base, bases)}")
    for stage in spec.execution.stage_threads:
        if stage not in STAGES:
            raise SpecError(f"execution.stage_threads.{stage}", f"unknown stage; {suggest(stage, STAGES)}")
