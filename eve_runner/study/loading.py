"""From an EEB1 file to a model of transformers."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from eve_plugins import FrameError
from eve_runner.engine.projection import EMBEDDINGS, HEAD, Projection
from eve_runner.errors import EveError
from eve_runner.graph.placement import Placement
from eve_runner.inputs.model import pin_model
from eve_runner.spec.tables import ModelTable
from eve_runner.study.envelope import decode, read_envelope
from eve_store import link_to

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def load_model(file: str | PathLike[str], model: str | PathLike[str], revision: str | None = None) -> PreTrainedModel:
    """The stock model in FP32, with an envelope's weights decoded into it.

    `model` is the folder or the Hub id of the model that the envelope was fitted to, which is checked by its content.
    """
    from eve_runner.engine.model import Model

    header, pieces = read_envelope(Path(file).read_bytes())
    table = ModelTable(path=str(model)) if Path(model).is_dir() else ModelTable(id=str(model), revision=revision)
    pinned = pin_model(table, Path.cwd())
    if link_to(pinned.pin).id != header.model:
        raise EveError(f"{file} was fitted to another model than {model}, or to another revision of it")
    sizes = pinned.pin.dimensions
    known = [Projection(block, name) for block in range(sizes.layers) for name in pinned.architecture.projections]
    shapes = {str(it): sizes.shape(it.name) for it in (*known, EMBEDDINGS, HEAD)}
    for frame in header.frames:
        if shapes.get(frame.projection) != frame.shape:
            raise FrameError(f"the model has no projection {frame.projection} of the shape {frame.shape}")
    loaded = Model(pinned, "reference", Placement())
    loaded.install(decode(pieces), {})
    return loaded.network
