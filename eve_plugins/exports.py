"""The contract of an export format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from eve_plugins.contracts import Array, Configurable, Grid, OptionsT
from eve_plugins.sites.architecture import Architecture, Dimensions

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class ExportedCandidate(ABC):
    """A format reads a study's candidate through this. Any weights that it gives are the ones that were scored.

    Projections are named as in `0.down`, `embeddings` and `head`. Only the last three methods need the model's files.
    """

    name: str
    dimensions: Dimensions

    @property
    @abstractmethod
    def architecture(self) -> Architecture: ...

    @abstractmethod
    def envelope(self) -> bytes:
        """Return the EEB1 file."""

    @abstractmethod
    def description(self) -> bytes:
        """Return the envelope's public record, as JSON."""

    @abstractmethod
    def weights(self) -> dict[str, tuple[Array, Array | None]]:
        """Return each target's FP32 weight, [out, in], with what a repair adds to its bias."""

    @abstractmethod
    def grids(self) -> dict[str, Grid]:
        """Return each target's integer grid. Refuse all but unrepaired blocks, in whole groups of 1 to 8 bits."""

    @abstractmethod
    def model(self) -> PreTrainedModel:
        """Load the model in FP32, with the candidate's weights in place."""

    @abstractmethod
    def original_model(self) -> PreTrainedModel:
        """Load the model in FP32, as it was before the study."""

    @abstractmethod
    def copy_tokenizer(self, folder: Path) -> None: ...


class ExportFormat(Configurable[OptionsT]):
    """An export format writes a study's candidate as files for another program."""

    version: ClassVar[int] = 1
    """Raise it whenever the files come to have another layout."""

    @abstractmethod
    def write(self, candidate: ExportedCandidate, folder: Path, options: OptionsT) -> None:
        """Fill the empty `folder`, which is kept only if this returns. Raise PluginError to refuse the candidate."""
