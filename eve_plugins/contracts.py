"""The contracts of quantizer and repair families.

Weights cross this boundary as FP32 numpy arrays of shape [out, in], whatever the model stores.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import msgspec

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

Array: TypeAlias = "np.ndarray[Any, Any]"
Shape: TypeAlias = tuple[int, int]

Statistic: TypeAlias = Literal["second_moment"]
"""`second_moment` is the mean of x x^T over the teacher's inputs x to the projection, [in, in]."""

Statistics: TypeAlias = Mapping[Statistic, Array]


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base of a family's options, which are the extra keys of its table in a spec."""


OptionsT = TypeVar("OptionsT", bound=Options)


class Family(ABC, Generic[OptionsT]):
    """What quantizers and repairs have in common."""

    name: ClassVar[str]
    wire_version: ClassVar[int] = 1
    """Raise it whenever `decode` would give other bits for the same frame."""
    options: ClassVar[type[Options]] = Options
    needs: ClassVar[tuple[Statistic, ...]] = ()
    """The statistics that the family is handed; it sees no others."""

    def check(self, shape: Shape, options: OptionsT) -> None:
        """Raise PluginError if the options cannot work on this shape. Called before any expensive work."""


class Quantizer(Family[OptionsT]):
    """Turns a projection's weight into a frame of bytes, and back."""

    @abstractmethod
    def encode(self, weight: Array, statistics: Statistics, options: OptionsT) -> bytes: ...

    @abstractmethod
    def decode(self, frame: bytes) -> Array:
        """The weight, from the frame alone. Raise FrameError for bytes that `encode` could not have written."""


class Parameter(msgspec.Struct, frozen=True):
    """One array of a repair."""

    value: Array
    scale: Array | None = None
    """The size of a natural change, broadcast against `value`; it multiplies the learning rate. None: not trained."""


class Correction(msgspec.Struct, frozen=True):
    """What a reserve adds to a projection."""

    weight: Array
    bias: Array | None = None


class Repair(Family[OptionsT]):
    """Trainable parameters that correct a quantized projection. The runner trains them."""

    @abstractmethod
    def initialize(
        self, error: Array, statistics: Statistics, options: OptionsT, rng: np.random.Generator
    ) -> Mapping[str, Parameter]:
        """The parameters at epoch zero. `error` is the original weight minus the decoded base."""

    @abstractmethod
    def effect(self, inputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        """What is added to the projection's output, differentiably: [..., in] -> [..., out]."""

    @abstractmethod
    def encode(self, parameters: Mapping[str, Array]) -> bytes: ...

    @abstractmethod
    def decode(self, frame: bytes) -> Correction:
        """The correction, from the frame alone. Raise FrameError for bytes that `encode` could not have written."""
