"""What the steps of a process share: the store, and one loaded model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import PinnedModel
from eve_runner.spec.tables import Mode
from eve_store import Store

if TYPE_CHECKING:
    from eve_runner.engine.model import Model


class Workspace:
    """Loads the model, and with it torch, only when a step asks for it."""

    def __init__(self, store: Store, pinned: PinnedModel) -> None:
        self.store = store
        self.pinned = pinned
        self._model: Model | None = None

    def share_model(self, other: Workspace) -> None:
        """Take over the model that another workspace on the same files has loaded."""
        self._model, other._model = other._model, None

    def model(self, mode: Mode, placement: Placement) -> Model:
        from eve_runner.engine.model import Model

        if self._model is None or (self._model.mode, self._model.placement) != (mode, placement):
            self._model = None  # two might not fit in memory
            self._model = Model(self.pinned, mode, placement)
        return self._model
