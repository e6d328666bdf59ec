"""A finished study's candidate, as an export format reads it. Only loading a model loads torch."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from eve_plugins import Architecture, Array, ExportedCandidate, Grid, installed
from eve_runner.eeb1.envelope import require_scored, state_of
from eve_runner.engine.projection import Replacement
from eve_runner.errors import EveError
from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import PinnedModel
from eve_runner.inputs.tokenizer import TOKENIZER_FILES
from eve_runner.study.export.grids import dequantize, read_grids
from eve_runner.study.records.candidates import FoundCandidate, pieces, replacements
from eve_runner.study.records.stored import Envelope
from eve_store import Reader

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class StoredCandidate(ExportedCandidate):
    def __init__(
        self, store: Reader, found: FoundCandidate, format: str, find_model: Callable[[], PinnedModel], stack: ExitStack
    ) -> None:
        """`find_model` is called only if the format needs the model's files. `stack` lasts as long as the export."""
        self.name, self.dimensions = found.name, found.model.dimensions
        self._store, self._found, self._format = store, found, format
        self._find_model, self._stack = find_model, stack
        self._described = store.load(found.envelope, Envelope)

    @property
    def architecture(self) -> Architecture:
        return installed().architecture(self._found.model.architecture).value

    def envelope(self) -> bytes:
        return self._store.read_bytes(self._described.data)

    def description(self) -> bytes:
        return self._store.read(self._found.envelope)

    def weights(self) -> dict[str, tuple[Array, Array | None]]:
        return {str(it.projection): (it.weight, it.bias) for it in replacements(self._store, self._found.envelope)}

    def grids(self) -> dict[str, Grid]:
        grids = read_grids(pieces(self._store, self._found.envelope), self._format)
        found = state_of(Replacement(projection, dequantize(grid), None) for projection, grid in grids.items())
        require_scored(self._described.header, found, self._described.state, "gives, through `grid`,")
        return {str(projection): grid for projection, grid in grids.items()}

    def model(self) -> PreTrainedModel:
        return self._load(self._pinned, replacements(self._store, self._found.envelope))

    def original_model(self) -> PreTrainedModel:
        return self._load(self._pinned, [])

    def copy_tokenizer(self, folder: Path) -> None:
        for file in self._pinned.pin.files.keys() & set(TOKENIZER_FILES):
            shutil.copyfile(self._pinned.folder / file, folder / file)

    @cached_property
    def _pinned(self) -> PinnedModel:
        return self._find_model()

    def _load(self, pinned: PinnedModel, decoded: list[Replacement]) -> PreTrainedModel:
        from eve_runner.engine.loading import quiet_transformers

        self._stack.enter_context(quiet_transformers())  # for the format's own calls, such as `save_pretrained`
        return dense_model(pinned, decoded)


def dense_model(pinned: PinnedModel, decoded: list[Replacement]) -> PreTrainedModel:
    """Load the stock model with these weights in place, and with a config that has room for their biases."""
    from torch import nn

    from eve_runner.engine.kernels.routing import weight_of
    from eve_runner.engine.model import Model

    model, architecture = Model(pinned, "reference", Placement()), pinned.architecture
    decoded = [it if it.bias is None or it.bias.any() else it._replace(bias=None) for it in decoded]
    for projection, _, bias in decoded:
        if bias is None or model.module(projection).bias is not None:
            continue
        switch = architecture.linear(projection.name).bias_switch
        if switch is None:
            problem = f"transformers' {architecture.name} has no place for the bias that {projection} gained"
            raise EveError(f"{problem}; fit the repair with `bias = false` to export it")
        # The switch gives every module of its kind a bias, and one left out of the file would be drawn at random.
        setattr(model.network.config, switch, True)
        paths = [linear.path for linear in architecture.linears if linear.bias_switch == switch]
        for module in (block.get_submodule(path) for block in model.blocks for path in paths):
            module.bias = nn.Parameter(weight_of(module, architecture)[:, 0] * 0, requires_grad=False)
    model.install(decoded, {})
    return model.network
