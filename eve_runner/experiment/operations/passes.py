"""Running the prompts of a shard with their captures and interventions."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from eve_plugins import Array
from eve_runner.engine.model import Model
from eve_runner.engine.passes.decode import run_sequences
from eve_runner.engine.passes.hooks import LOGITS, OUTPUT, ActivationHook, Edit, HookPoint, Read, TokenSequence
from eve_runner.errors import EveError
from eve_runner.experiment.operations.edits import change
from eve_runner.experiment.operations.lens import read_lens
from eve_runner.experiment.operations.metrics import PromptMetric
from eve_runner.experiment.operations.subject import point_of, under_study
from eve_runner.experiment.records import stored
from eve_runner.experiment.records.sites import head_columns, layers_of, listed, positions_of
from eve_runner.experiment.records.stored import EFFECT, LENS, Prompt, SourceRows
from eve_runner.experiment.resolve.sources import source_layers, unpack_rows
from eve_runner.experiment.resolve.steps import PassParameters
from eve_runner.experiment.spec.hooks import Capture, CurrentRun, Hook, Intervention, is_open_ended
from eve_runner.graph.executor import step_seed
from eve_runner.graph.step import Job
from eve_runner.spec.plugin_tables import load_table


def run(job: Job, passes: PassParameters) -> stored.OutputSets:
    prompts = job.load("prompts", stored.Prompts).prompts
    given = given_rows(job)
    # In the order of their tokens, prompts with a common prefix fall into the same batch.
    ordered = sorted(prompts, key=lambda prompt: prompt.tokens.ids)
    outputs: list[dict[str, stored.Output]] = [{} for _ in passes.interventions]
    pending: dict[TokenSequence, tuple[int, HookedPrompt]] = {}

    def sequences(model: Model) -> Iterator[TokenSequence]:
        for prompt in ordered:
            for number, interventions in enumerate(passes.interventions):
                hooked = HookedPrompt(model, prompt, passes, interventions, given)
                pending[hooked.sequence] = number, hooked
                yield hooked.sequence

    with under_study(job) as model:
        for done, sequence in enumerate(run_sequences(model, sequences(model)), 1):
            number, hooked = pending.pop(sequence)
            outputs[number][hooked.prompt.id] = hooked.output(job)
            job.report(done / (len(prompts) * len(outputs)))
    sets = [stored.Outputs([by_id[prompt.id] for prompt in prompts]) for by_id in outputs]
    return stored.OutputSets([job.tx.put_record(it) for it in sets])


def given_rows(job: Job) -> dict[str, tuple[list[int] | None, Tensor]]:
    """Load the rows that each intervention takes from outside its own pass, and their layers."""
    sources = {
        role.removeprefix("source/"): job.load(role, SourceRows) for role in job.inputs if role.startswith("source/")
    }
    return {id: (it.layers, torch.from_numpy(unpack_rows(it))) for id, it in sources.items()}


class HookedPrompt:
    """This builds one prompt's sequence, and knows which capture or intervention each of its hooks serves."""

    def __init__(
        self,
        model: Model,
        prompt: Prompt,
        passes: PassParameters,
        interventions: Sequence[Intervention],
        given: dict[str, tuple[list[int] | None, Tensor]],
    ) -> None:
        self.prompt, self._model, self._passes, self._given = prompt, model, passes, given
        self._positions: dict[str, Sequence[int]] = {}
        self._captures = {it.id: it for it in passes.captures if it.id in prompt.selections}
        self._reads = {
            id: {at: Read(*self._place(it, at)) for at in layers_of(it)} for id, it in self._captures.items()
        }
        self._edits = [(hook, self._edits_of(hook)) for hook in interventions if hook.id in prompt.selections]
        if passes.lens and LENS in prompt.selections:
            layers = {*listed(passes.lens.layers), model.dimensions.layers - 1}
            self._reads[LENS] = {
                at: Read(HookPoint(at, OUTPUT), prompt.selections[LENS].positions) for at in sorted(layers)
            }
        hooks: list[ActivationHook] = [read for reads in self._reads.values() for read in reads.values()]
        hooks += [edit for _, edits in self._edits for edit in edits]
        name = f"the input {prompt.id}"
        self._measured: list[float] = []
        if prompt.contrast:
            metric = PromptMetric(passes.metric, name, *prompt.contrast, model.dimensions.vocabulary)
            # An edit that changes nothing, and the last of them, since a read would miss edits to the logits.
            self._effect = Edit(LOGITS, prompt.selections[EFFECT].positions, partial(_note, metric, self._measured))
            hooks.append(self._effect)
        generation, seed = passes.generation, step_seed(passes.sampling_seed, prompt.id)
        self.sequence = TokenSequence(
            name, prompt.tokens.ids, hooks, generation.max_new_tokens, generation.temperature, seed
        )

    @property
    def lens_reads(self) -> dict[int, Read]:
        return self._reads.get(LENS, {})

    @property
    def metric_value(self) -> float | None:
        return self._measured[0] if self._measured else None

    @property
    def events(self) -> list[stored.Event]:
        return [_event(hook, edit) for hook, edits in self._edits for edit in edits]

    def captured(self, id: str) -> Tensor:
        """Return a capture's rows in FP32, [layers, positions, width]."""
        columns = self._columns(self._captures[id])
        return torch.stack([_rows(read, columns) for read in self._reads[id].values()]).float().cpu()

    def require_fired(self) -> None:
        for id, reads in self._reads.items():
            self._require_reached(id, next(iter(reads.values())))
        for hook, edits in self._edits:
            if not is_open_ended(hook):
                self._require_reached(hook.id, edits[0])
        if self.prompt.contrast:
            self._require_reached(EFFECT, self._effect)

    def output(self, job: Job) -> stored.Output:
        self.require_fired()
        lens = None
        if self._passes.lens and self.lens_reads:
            lens = job.tx.put_record(read_lens(self._model, self._passes.lens, self.lens_reads))
        assert self.sequence.top is not None
        return stored.Output(
            input=self.prompt.id,
            generated=self.sequence.generated,
            final_top1=stored.TopToken(*self.sequence.top),
            captures=[self._store(job, capture) for capture in self._captures.values()],
            events=self.events,
            lens=lens,
            logit_difference=self.metric_value,
        )

    def _place(self, hook: Hook, layer: int) -> tuple[HookPoint, Sequence[int]]:
        if hook.id not in self._positions:
            self._positions[hook.id] = positions_of(hook, self.prompt, self._passes.generation.max_new_tokens)
        return point_of(hook.site, layer, self._model.architecture.name), self._positions[hook.id]

    def _columns(self, hook: Hook) -> list[int] | None:
        return None if hook.heads is None else head_columns(hook.site, listed(hook.heads), self._model.dimensions)

    def _edits_of(self, hook: Intervention) -> list[Edit]:
        operation, options = load_table("operation", hook.operation)
        return [
            Edit(*self._place(hook, layer), change(operation, options, self._source(hook, taken), self._columns(hook)))
            for layer, taken in zip(layers_of(hook), source_layers(hook), strict=True)
        ]

    def _source(self, hook: Intervention, layer: int) -> Callable[[], Tensor] | None:
        if isinstance(hook.source, CurrentRun):
            id = hook.source.capture_id
            return partial(_rows, self._reads[id][layer], self._columns(self._captures[id]))
        if hook.source is None:
            return None
        layers, rows = self._given[hook.id]
        return lambda: rows[0 if layers is None else layers.index(layer)]

    def _require_reached(self, id: str, hook: ActivationHook) -> None:
        if hook.fired < len(hook.positions):
            step, count = hook.positions[-1] - len(self.sequence.tokens) + 1, len(self.sequence.generated)
            raise EveError(
                f"{id} never fired: {self.sequence.name} ended after {count} generated tokens, before step {step}"
            )

    def _store(self, job: Job, capture: Capture) -> stored.Captured:
        values = self.captured(capture.id)
        link, summaries = None, []
        if capture.storage == "summary-only":
            summaries = [summary_of(layer) for layer in values.numpy()]
        elif capture.dtype == "f32":
            link = job.tx.put_array(values)
        elif torch.equal(values.half().isfinite(), values.isfinite()):
            link = job.tx.put_array(values.half())
        else:
            raise EveError(f'{capture.id} holds values too large for f16 in {self.sequence.name}; use dtype = "f32"')
        link = link.as_private() if link and capture.private else link
        positions = list(self._positions[capture.id])
        return stored.Captured(
            capture.id, capture.site, layers_of(capture), positions, values.shape[-1], link, summaries
        )


def _rows(read: Read, columns: list[int] | None) -> Tensor:
    return read.rows if columns is None else read.rows[:, columns]


def _note(metric: PromptMetric, values: list[float], logits: Tensor, *_: object) -> Tensor:
    values.append(metric.measure(logits if metric.tokens is None else logits[:, metric.tokens]).item())
    return logits


def _event(hook: Intervention, edit: Edit) -> stored.Event:
    assert edit.snapshot is not None
    return stored.Event(
        intervention=hook.id,
        site=hook.site,
        layer=edit.point.layer or 0,
        positions=list(edit.positions[: edit.fired]),
        operation=hook.operation["kind"],
        source=hook.source.kind if hook.source else None,
        snapshot=hashlib.sha256(edit.snapshot.float().cpu().numpy().tobytes()).hexdigest(),
    )


def summary_of(values: Array) -> stored.CaptureSummary:
    finite = values[np.isfinite(values)].astype(np.float64)
    if not finite.size:
        return stored.CaptureSummary(0, None, None, None, 0.0)
    extremes = float(finite.min()), float(finite.max())
    return stored.CaptureSummary(finite.size, *extremes, float(finite.mean()), float(np.sqrt(np.square(finite).sum())))
