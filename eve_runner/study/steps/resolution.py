"""From a spec to its protocol: pinning the model, reading the tokens, and refusing what cannot work."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from eve_plugins import Array, PinnedFile, PluginError, Retuning, installed
from eve_plugins.contracts import STUDENT_STATISTICS
from eve_plugins.errors import suggest
from eve_plugins.files import file_paths, pin_path, with_pins
from eve_plugins.unpinned import watched
from eve_runner.engine.projection import EMBEDDINGS, HEAD, Projection
from eve_runner.errors import SpecError
from eve_runner.inputs import corpus
from eve_runner.inputs.model import PinnedModel, pin_model
from eve_runner.inputs.pins import Source, locate
from eve_runner.inputs.tokenizer import load_tokenizer, token_hash
from eve_runner.spec.reading import Default, SpecDocument
from eve_runner.spec.tables import require_pin
from eve_runner.study.records import windows
from eve_runner.study.records.protocol import (
    BaseTerms,
    CalibrationTerms,
    FreshTerms,
    Method,
    RepairTerms,
    StudyProtocol,
    ToleranceTerms,
)
from eve_runner.study.spec.tables import (
    FAMILY_TABLES,
    FamilyTable,
    StudySpec,
    WindowTable,
    check_split,
    naming_the_option,
    read_spec,
)

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True)
class Cut:
    """A window of a corpus."""

    tokens: Array
    text: str
    """The SHA-256 of the whole text."""
    source: Source


@dataclass(frozen=True)
class OptionFile:
    """A file that a family's option names."""

    path: Path
    pin: PinnedFile


@dataclass(frozen=True, kw_only=True)
class Study:
    """A resolved spec."""

    document: SpecDocument
    spec: StudySpec
    defaults: list[Default]
    pinned: PinnedModel
    protocol: StudyProtocol
    cuts: dict[str, Cut]
    """By window id, for the windows that are not sampled."""
    files: dict[str, OptionFile]
    """By the option's field."""
    packages: tuple[str, ...]
    """Of every plugin that it uses."""

    @property
    def fields(self) -> dict[str, str]:
        """Gives each window's field in the spec, by its id."""
        return {terms.id: field for terms, field in zip(self.protocol.windows, self.spec.windows, strict=False)}


def resolve(document: SpecDocument, with_fresh: bool = True, recorded: StudyProtocol | None = None) -> Study:
    """Runs no model and writes nothing. Without `with_fresh`, the fresh data is not even opened.

    `recorded` is the protocol of a run that is being repeated: the optional keys that it lacks are left out again.
    """
    spec, defaults = read_spec(document)
    pinned = pin_model(spec.model, document.folder)
    targets, files = _targets(spec, pinned), _option_files(spec, document.folder)
    pins = {field: file.pin for field, file in files.items()}
    bases = [
        BaseTerms(base.id, _method(f"bases[{index}]", "quantizer", base, targets, pinned, pins))
        for index, base in enumerate(spec.bases)
    ]
    repairs = [_repair(spec, index, targets, pinned, pins) for index in range(len(spec.repairs))]
    cuts: dict[str, Cut] = {}
    tokenizer = cache(partial(load_tokenizer, "model", pinned.folder))  # sampled text needs none

    def terms(field: str, id: str, table: WindowTable) -> dict[str, object]:
        positions = pinned.pin.dimensions.positions
        if table.context > positions:
            raise SpecError(f"{field}.context", f"{table.context} is past the model's {positions} positions")
        if table.sampled:
            contexts, sha256 = int(table.tokens) // table.context, None
        else:
            cut = cuts[id] = _cut(field, table, pinned, tokenizer(), document.folder)
            contexts, sha256 = len(cut.tokens), token_hash(cut.tokens)
        return {**msgspec.structs.asdict(table), "id": id, "contexts": contexts, "sha256": sha256}

    calibration = msgspec.convert(terms("data.calibration", "calibration", spec.data.calibration), CalibrationTerms)
    check_split(spec.data.calibration, calibration.contexts)
    fresh = [msgspec.convert(terms(field, it.id, it), FreshTerms) for field, it in spec.fresh.items() if with_fresh]
    protocol = StudyProtocol(
        seed=spec.study.seed,
        model=pinned.pin,
        calibration=calibration,
        fresh=fresh,
        projections=[str(target) for target in targets],
        bases=bases,
        repairs=repairs,
        roles=spec.roles,
        tolerances=ToleranceTerms.of(spec.tolerances, recorded.tolerances if recorded else None),
    )
    used = [installed().quantizer(base.family).package for base in spec.bases]
    used += [installed().repair(repair.family).package for repair in spec.repairs]
    packages = tuple(sorted({*used, *pinned.packages}))
    study = Study(
        document=document,
        spec=spec,
        defaults=defaults,
        pinned=pinned,
        protocol=protocol,
        cuts=cuts,
        files=files,
        packages=packages,
    )
    refuse_overlap(study, {id: cut.tokens for id, cut in cuts.items()})
    return study


def refuse_overlap(study: Study, tokens: dict[str, Array]) -> None:
    """Among the windows whose `tokens` are known."""
    calibration = study.protocol.calibration
    texts = {id: cut.text for id, cut in study.cuts.items()}
    for fresh in study.protocol.fresh:
        if fresh.id not in tokens or calibration.id not in tokens:
            continue
        field = study.fields[fresh.id]
        ours, theirs = (windows.place(it, texts.get(it.id)) for it in (calibration, fresh))
        if ours and theirs and ours.shared(theirs):
            spans = f"{theirs.start}:{theirs.stop} overlaps calibration's {ours.start}:{ours.stop}"
            raise SpecError(field, f"the window {spans} in the same text")
        shared = windows.shared_tokens(tokens[calibration.id], tokens[fresh.id])
        if shared > fresh.allow_shared_tokens:
            remedy = "choose another window, or set `allow_shared_tokens` if they are only boilerplate"
            raise SpecError(field, f"overlaps calibration: {shared} of its tokens are in passages of both; {remedy}")


def _targets(spec: StudySpec, pinned: PinnedModel) -> list[Projection]:
    layers = pinned.pin.dimensions.layers
    blocks = range(layers) if spec.target.blocks == "all" else sorted(set(spec.target.blocks))
    if blocks[-1] >= layers:
        raise SpecError("target.blocks", f"block {blocks[-1]} is out of range: the model has blocks 0 to {layers - 1}")
    targets = [Projection(block, name) for block in blocks for name in pinned.architecture.projections]
    targets = [EMBEDDINGS] * spec.target.embeddings + targets + [HEAD] * spec.target.head
    if spec.target.embeddings and pinned.pin.dimensions.final_width != pinned.pin.dimensions.width:
        raise SpecError("target.embeddings", "is not supported where the embeddings are narrower than the blocks")
    names = [str(target) for target in targets]
    for name in spec.target.expected_sha256:
        if name not in names:
            raise SpecError(f'target.expected_sha256."{name}"', f"is not a target projection; {suggest(name, names)}")
    return targets


def _option_files(spec: StudySpec, folder: Path) -> dict[str, OptionFile]:
    paths: dict[str, str] = {}
    for key, (kind, _) in FAMILY_TABLES.items():
        for index, table in enumerate(getattr(spec, key)):
            paths |= file_paths(table.options, installed().find(kind, table.family).value.options, f"{key}[{index}]")
    located = {field: locate(folder, path).absolute() for field, path in paths.items()}
    with naming_the_option():
        return {field: OptionFile(path, pin_path(field, path)) for field, path in located.items()}


def _repair(
    spec: StudySpec, index: int, targets: list[Projection], pinned: PinnedModel, pins: dict[str, PinnedFile]
) -> RepairTerms:
    table, field = spec.repairs[index], f"repairs[{index}]"
    repaired = [target for target in targets if table.projection in ("all", target.name) and not target.is_table]
    if not repaired:
        problem = (
            f"unknown projection {table.projection!r}; {suggest(table.projection, pinned.architecture.projections)}"
        )
        raise SpecError(f"{field}.projection", problem)
    family = installed().repair(table.family).value
    if STUDENT_STATISTICS.intersection(family.needs):
        raise SpecError(f"{field}.family", f"{table.family!r} asks for the student's statistics, which only bases get")
    for base in spec.bases:
        if isinstance(family, Retuning) and (table.bases == "all" or base.id in table.bases):
            try:
                family.check_base(installed().quantizer(base.family).value)
            except PluginError as error:
                raise SpecError(f"{field}.bases", f"on the base {base.id!r}: {error}") from None
    return RepairTerms(
        id=table.id,
        method=_method(field, "repair", table, repaired, pinned, pins),
        bases=[base.id for base in spec.bases] if table.bases == "all" else table.bases,
        epochs=table.epochs,
        projection=table.projection,
        learning_rate=table.learning_rate,
        batch_contexts=table.batch_contexts,
        retunes=isinstance(family, Retuning),
    )


def _method(
    field: str,
    kind: str,
    table: FamilyTable,
    targets: list[Projection],
    pinned: PinnedModel,
    pins: dict[str, PinnedFile],
) -> Method:
    provided = installed().find(kind, table.family)
    method = Method(provided.name, provided.version, with_pins(table.options, pins, field))
    family, options = method.load(kind)
    for target in targets:
        try:
            with watched(family, options):
                family.check(pinned.pin.dimensions.shape(target.name), options)
        except PluginError as error:
            raise SpecError(field, f"on projection {target}: {error}") from None
    return method


def _cut(field: str, table: WindowTable, pinned: PinnedModel, tokenizer: "Tokenizer", folder: Path) -> Cut:
    if table.dataset is None:
        read = corpus.read_file(f"{field}.path", locate(folder, str(table.path)), table.column)
    else:
        where = (table.dataset, table.config, str(table.split), table.revision, table.column)
        read = corpus.read_dataset(f"{field}.dataset", folder, *where)
    whole = table.tokens == "all" or table.expected_split_sha256
    ids = corpus.tokenize(tokenizer, read.text, None if whole else table.start + int(table.tokens))
    if table.expected_split_sha256:
        what = "the SHA-256 of the whole split's tokens"
        require_pin(f"{field}.expected_split_sha256", what, table.expected_split_sha256, token_hash(ids))
    count = max(1, (len(ids) - table.start) // table.context) * table.context if table.tokens == "all" else table.tokens
    tokens = corpus.window(f"{field}.tokens", ids, table.start, count)
    require_pin(f"{field}.expected_sha256", "the tokens' SHA-256", table.expected_sha256, token_hash(tokens))
    if tokens.max() >= pinned.pin.dimensions.vocabulary:
        raise SpecError(field, f"the tokenizer gives the id {tokens.max()}, which is past the model's vocabulary")
    return Cut(tokens.reshape(-1, table.context), read.sha256, read.source)
