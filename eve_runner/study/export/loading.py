"""From an EEB1 file to a model of transformers."""

from __future__ import annotations

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from eve_plugins import FrameError
from eve_runner.eeb1.envelope import EnvelopeHeader, decode, read_envelope, require_scored, state_of
from eve_runner.engine.projection import EMBEDDINGS, HEAD, Projection, Replacement
from eve_runner.errors import EveError
from eve_runner.graph.code import OWN_PACKAGES
from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import pin_model
from eve_runner.spec.tables import ModelTable
from eve_runner.study.export.formats import description_of
from eve_runner.study.records.candidates import decoding_packages
from eve_runner.study.records.stored import Envelope
from eve_store import link_to

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def load_model(
    file: str | PathLike[str], model: str | PathLike[str], revision: str | None = None, *, state: str | None = None
) -> PreTrainedModel:
    """Load the stock model in FP32, with an envelope's weights decoded into it.

    `model` is the folder or the Hub id of the model that the envelope was fitted to, which is checked by its content.
    The weights are held to `state`, the id of those that were scored, which an export writes beside the file.
    """
    from eve_runner.engine.model import Model

    header, pieces = read_envelope(Path(file).read_bytes())
    scored = state or _described_state(Path(file), header)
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

    def installing() -> Iterator[Replacement]:
        for replacement in decode(pieces):  # one at a time, or the weights would be in memory twice
            loaded.install([replacement], {})
            yield replacement

    found = state_of(installing())
    if scored is not None:
        require_scored(header, found, scored)
    elif plugins := [it for it in decoding_packages(header) if it not in OWN_PACKAGES]:
        # Eve's own wire versions are held to their bits by published vectors. Nothing holds a plugin's.
        raise EveError(
            f"nothing shows that {' and '.join(plugins)} still decodes {file} to the weights that were scored: "
            f"export it again, and keep {description_of(Path(file)).name} beside it. "
            f"If you know that the plugin has not changed, pass state={found!r}"
        )
    return loaded.network


def _described_state(file: Path, header: EnvelopeHeader) -> str | None:
    path = description_of(file)
    if not path.exists():
        return None
    try:
        described = msgspec.json.decode(path.read_bytes(), type=Envelope)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise EveError(f"{path} is not the description of an envelope: {error}") from None
    if described.header != header:
        raise EveError(f"{path} describes another envelope than {file.name}; export the two together")
    return described.state
