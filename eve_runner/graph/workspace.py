"""What the steps of a process share: the store, and at most one loaded model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from eve_runner.errors import EveError
from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import PinnedModel
from eve_runner.spec.tables import Mode
from eve_store import Store

if TYPE_CHECKING:
    from eve_runner.engine.model import Model


class NoModel(EveError):
    """A step that is keyed on no model asked for one."""


class Workspace:
    """Loads the model, and with it torch, only when a step asks for it. Without `pinned`, no step has a model."""

    def __init__(self, store: Store, pinned: PinnedModel | None = None) -> None:
        self.store = store
        self._pinned = pinned
        self._model: Model | None = None

    @property
    def has_model(self) -> bool:
        return self._pinned is not None

    @property
    def pinned(self) -> PinnedModel:
        if self._pinned is None:
            raise NoModel(
                "it asked for the model, but is keyed on none: its workspace has no model, or it has needs_model=False"
            )
        return self._pinned

    def share_model(self, other: Workspace) -> None:
        """Take over the model that another workspace on the same files has loaded."""
        self._model, other._model = other._model, None

    def model(self, mode: Mode, placement: Placement) -> Model:
        pinned = self.pinned  # refuses before torch is loaded
        from eve_runner.engine.model import Model

        if self._model is None or (self._model.mode, self._model.placement) != (mode, placement):
            self._model = None  # two might not fit in memory
            self._model = Model(pinned, mode, placement)
        return self._model
