"""Resolving each intervention's source to exactly one set of rows, before any inference."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from eve_plugins import Array
from eve_plugins.errors import suggest
from eve_runner.errors import EveError, SpecError, explained
from eve_runner.experiment.records.declarations import WITHHELD, prompt_files
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.records.sites import layers_of, positions_of, site_width, width_of
from eve_runner.experiment.records.stored import Prompt, Prompts, SourceRows
from eve_runner.experiment.resolve.prompts import PinnedSubject, select_in, shards
from eve_runner.experiment.spec import hooks
from eve_runner.experiment.spec.experiment import Input
from eve_runner.experiment.spec.hooks import Capture, Intervention
from eve_runner.inputs.pins import Source, locate, pin_file
from eve_runner.inputs.vectors import read_vector
from eve_runner.runs.provenance import Provenance
from eve_runner.spec.plugin_tables import load_table
from eve_runner.spec.tables import require_pin
from eve_store import Link, Reader, StoreError

MAX_SOURCE_BYTES = 16 * 2**20
CONTRASTED = "contrasted"


def pack_rows(layers: list[int] | None, rows: Array) -> SourceRows:
    count, length, width = rows.shape
    return SourceRows(layers, (count, length, width), rows.astype("<f4").tobytes())


def unpack_rows(record: SourceRows) -> Array:
    return np.frombuffer(record.data, "<f4").reshape(record.shape).copy()


class Sources:
    """Collects what the interventions of one spec take from outside their own pass."""

    def __init__(self, store: Reader, subject: PinnedSubject, folder: Path, recorded: Mapping[str, Link]) -> None:
        """`recorded` holds bundle rows that an earlier run of this very spec kept, by intervention."""
        self._store, self._subject, self._folder, self._recorded = store, subject, folder, recorded
        self.rows: dict[str, SourceRows] = {}
        self.private: set[str] = set()
        self.captured: list[Link] = []
        """The tensors of other runs from which rows were read."""
        self.rest_on_undeclared = False
        """This is true if some rows were made of prompts from a file that were not declared public."""
        self.contrasts: dict[str, tuple[Capture, list[Prompts], list[Prompts]]] = {}
        self.files: dict[str, tuple[Path, Source]] = {}

    def resolve(self, field: str, hook: Intervention, variants: Sequence[Intervention]) -> Intervention:
        """Name the intervention's source by content. `variants` are the forms that it takes in a sweep."""
        field, source = f"{field}.source", hook.source
        layers = sorted({layer for variant in variants for layer in source_layers(variant)})
        match source:
            case hooks.Zero():
                self._add(field, hook, None, np.zeros((1, 1, site_width(hook.site, self._subject.dimensions))))
            case hooks.InlineVector(values):
                self._add(f"{field}.values", hook, None, np.array([[values]]))
            case hooks.VectorFile():
                source = self._vector_file(field, hook, source)
            case hooks.Bundle() if hook.id in self._recorded and self._store.has(self._recorded[hook.id]):
                self.rows[hook.id] = self._store.load(self._recorded[hook.id], SourceRows)
                self.private |= {hook.id} if self._recorded[hook.id].private else set()
                source = replace(source, bundle_path=source.semantic_hash)
            case hooks.Bundle():
                source = self._bundle(field, hook, source, layers)
            case hooks.Contrastive():
                capture = Capture(id=CONTRASTED, site=hook.site, layers=layers, tokens=source.tokens)
                positive, negative = (self._contrasted(field, source, side) for side in ("positive", "negative"))
                self.contrasts[hook.id] = capture, positive, negative
        return replace(hook, source=source)

    def check(self, field: str, hook: Intervention, captures: Sequence[Capture], prompts: Sequence[Prompt]) -> None:
        """Check that the source's rows fit those of the intervention in every input that it addresses."""
        field, dimensions = f"{field}.source", self._subject.dimensions
        if isinstance(source := hook.source, hooks.CurrentRun):
            (capture,) = (it for it in captures if it.id == source.capture_id)
            _require_layers(field, source_layers(hook), layers_of(capture), capture.id)
            width = width_of(capture, dimensions)
            for prompt in prompts:
                _check_current(field, hook, capture, prompt)
        elif hook.id in self.rows:
            _, count, width = self.rows[hook.id].shape
            for prompt in prompts:
                _require_count(field, count, hook, prompt)
        else:
            return
        if width not in (width_of(hook, dimensions), site_width(hook.site, dimensions)):
            raise SpecError(
                field, f"its rows have {width} values, but those at {hook.site} have {width_of(hook, dimensions)}"
            )

    def _add(self, field: str, hook: Intervention, layers: list[int] | None, rows: Array) -> None:
        if 4 * rows.size > MAX_SOURCE_BYTES:
            raise SpecError(field, f"the rows are past the limit of {MAX_SOURCE_BYTES // 2**20} MiB for one source")
        if not (np.abs(rows) <= np.finfo(np.float32).max).all():
            raise SpecError(field, "holds a value that is not finite in FP32")
        operation, options = load_table("operation", hook.operation)
        if operation.needs_direction(options) and not rows.any(-1).all():
            raise SpecError(field, f"a zero vector has no direction, which {operation.name} needs")
        self.rows[hook.id] = pack_rows(layers, rows)

    def _vector_file(self, field: str, hook: Intervention, source: hooks.VectorFile) -> hooks.VectorFile:
        path = locate(self._folder, source.path)
        if not path.is_file() or path.suffix not in (".npy", ".safetensors"):
            raise SpecError(f"{field}.path", f"{path} is not a .npy or .safetensors file")
        pin = pin_file(path)
        require_pin(f"{field}.sha256", "the file's SHA-256", source.sha256, pin.sha256)
        with explained(f"{field}.path", str(path)):
            rows = read_vector(f"{field}.tensor", path, source.tensor)
        if rows.ndim not in (1, 2) or rows.dtype.kind != "f" or not rows.size:
            raise SpecError(
                field, f"needs floats of shape [width] or [rows, width], not {rows.dtype} {list(rows.shape)}"
            )
        self._add(field, hook, None, rows.reshape(1, -1, rows.shape[-1]))
        self.files[f"{field}.path"] = path, Source(path.name, None, {path.name: pin})
        return replace(source, path=pin.sha256, sha256=pin.sha256)

    def _bundle(self, field: str, hook: Intervention, source: hooks.Bundle, layers: list[int]) -> hooks.Bundle:
        with self._opened(f"{field}.bundle_path", source.bundle_path) as run:
            result = run.receipt.result.id
            require_pin(f"{field}.semantic_hash", "that run's result id", source.semantic_hash, result)
            if not hook.compatibility.allow_model_mismatch and not self._subject.pinned.pin.same_weights(
                run.protocol.model
            ):
                raise SpecError(field, "that run used another model; set compatibility.allow_model_mismatch to go on")
            if (
                not hook.compatibility.allow_tokenizer_mismatch
                and run.protocol.tokenizer != self._subject.tokenizer_pin
            ):
                raise SpecError(
                    field, "that run used another tokenizer; set compatibility.allow_tokenizer_mismatch to go on"
                )
            outputs = {answer.output.input: answer.output for answer in run.answers()}
            if (output := outputs.get(source.input_id)) is None:
                problem = f"that run has no input {source.input_id!r}; {suggest(source.input_id, list(outputs)[:50])}"
                raise SpecError(f"{field}.input_id", problem)
            captures = {it.id: it for it in output.captures}
            if (captured := captures.get(source.capture_id)) is None:
                problem = f"that input has no capture {source.capture_id!r}; {suggest(source.capture_id, captures)}"
                raise SpecError(f"{field}.capture_id", problem)
            if captured.tensor is None or captured.site != hook.site:
                problem = (
                    f"is taken at {captured.site}, not at {hook.site}" if captured.tensor else "keeps only a summary"
                )
                raise SpecError(f"{field}.capture_id", f"{captured.id} {problem}")
            _require_layers(field, layers, captured.layers, captured.id)
            rows = np.stack([run.store.read_array(captured.tensor, captured.layers.index(layer)) for layer in layers])
            if rows.dtype != np.float32 and hook.shape_policy == "strict":
                raise SpecError(
                    field, f'{captured.id} is stored as f16; set shape_policy = "allow-dtype-cast" to use it'
                )
            self._add(field, hook, layers, rows)
            self._note_privacy(hook, run, captured.tensor)
            self.captured.append(captured.tensor)
        return replace(source, bundle_path=result, semantic_hash=result)

    def _note_privacy(self, hook: Intervention, run: RecordedExperiment, tensor: Link) -> None:
        """A private link changes the protocol's id, which a declaration about prompts must not."""
        receipt = run.receipt
        withheld = WITHHELD in receipt.route.notes
        if tensor.private or (receipt.result.private and not withheld):
            self.private.add(hook.id)
        elif withheld or prompt_files(receipt, run.store.load(receipt.provenance, Provenance), declared=False):
            self.rest_on_undeclared = True

    @contextmanager
    def _opened(self, field: str, name: str) -> Iterator[RecordedExperiment]:
        from eve_store import open_pack

        path = locate(self._folder, name)
        try:
            if not path.is_file():
                yield RecordedExperiment.verified(self._store, self._store.resolve(name))
                return
            with open_pack(path) as view:
                links = {
                    ref.target for ref in view.refs.entries() if RecordedExperiment.is_experiment(view, ref.target)
                }
                if len(links) != 1:
                    raise EveError(f"{path} holds {len(links)} experiments, not one; unpack it and name the ref")
                yield RecordedExperiment.verified(view, links.pop())
        except SpecError:
            raise
        except (StoreError, EveError) as error:
            raise SpecError(field, f"{name!r} is not a sound pack file or ref of one experiment: {error}") from None

    def _contrasted(self, field: str, source: hooks.Contrastive, side: str) -> list[Prompts]:
        prompts = []
        for index, text in enumerate(getattr(source, side)):
            prompt = self._subject.prompt(
                f"{field}.{side}[{index}]", Input(id=f"{side}-{index}", text=text, chat=source.chat)
            )
            prompts.append(
                replace(prompt, selections={CONTRASTED: select_in(f"{field}.tokens", source.tokens, prompt)})
            )
        return shards(prompts)


def source_layers(hook: Intervention) -> list[int]:
    """List the layer that the source is taken from, for each layer of the intervention."""
    written = hook.source.layer if isinstance(hook.source, hooks.CurrentRun | hooks.Bundle) else None
    return [layer if written is None else written for layer in layers_of(hook)]


def _require_layers(field: str, needed: Sequence[int], held: Sequence[int], id: str) -> None:
    if missing := [layer for layer in needed if layer not in held]:
        remedy = "a source from another layer is taken only when its `layer` is written out"
        raise SpecError(f"{field}.layer", f"{id} has no layer {missing[0]}, only {list(held)}; {remedy}")


def _require_count(field: str, count: int, hook: Intervention, prompt: Prompt) -> None:
    wanted = len(positions_of(hook, prompt, new_tokens=0))
    if count != 1 and (count != wanted or hooks.is_open_ended(hook)):
        problem = f"it has {count} rows, but the intervention changes {wanted} in the input {prompt.id}"
        raise SpecError(field, f"{problem}; give one row for all, or one for each token of the prompt")


def _check_current(field: str, hook: Intervention, capture: Capture, prompt: Prompt) -> None:
    if capture.id not in prompt.selections:
        raise SpecError(f"{field}.capture_id", f"{capture.id} is not taken from the input {prompt.id}")
    taken = positions_of(capture, prompt, new_tokens=0)
    _require_count(field, len(taken), hook, prompt)
    # The whole prompt goes through in one pass, and each generated token in a later one.
    last = len(prompt.tokens.ids) - 1
    read_in, needed_in = max(taken[-1], last), max(positions_of(hook, prompt, new_tokens=0)[0], last)
    for source_layer, layer in zip(source_layers(hook), layers_of(hook), strict=True):
        if (read_in, source_layer) > (needed_in, layer):
            problem = f"{capture.id} has not fired yet at layer {source_layer} when layer {layer} is changed"
            raise SpecError(field, f"{problem}; take it from an earlier run with capture-from-bundle")
