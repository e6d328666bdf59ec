"""The contracts of quantizer and repair families.

Weights cross this boundary as FP32 numpy arrays of shape [out, in], whatever the model stores.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, int]

Statistic: TypeAlias = Literal["second_moment", "sensitivity", "student_moment", "cross_moment"]
"""Each statistic is an FP32 mean over calibration tokens. The student is the model with its earlier targets quantized.

- `second_moment` [in, in]: of x x^T, for the teacher's input x to the projection.
- `sensitivity` [out, out]: of g g^T, for the gradient g at the projection's output of the log-likelihood of tokens
  drawn from the teacher, weighted by |x|^2. An error E in the weight costs about
  tr(sensitivity E second_moment E^T) / 2 nats of KL.
- `student_moment` [in, in]: of s s^T, for the student's input s.
- `cross_moment` [out, in]: of d s^T, for the drift d: what the student's output would still lack with the exact weight.
  For a projection that adds to the residual stream, d includes the stream's own error.

For the embeddings and the head, whose rows are tokens, `sensitivity` is only its diagonal, [out], and nothing drifts.
"""

STUDENT_STATISTICS: frozenset[Statistic] = frozenset({"student_moment", "cross_moment"})

Statistics: TypeAlias = Mapping[Statistic, Array]


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A subclass declares a plugin's options, which are the extra keys of its table in a spec."""


OptionsT = TypeVar("OptionsT", bound=Options)


class Configurable(ABC, Generic[OptionsT]):
    """A user chooses one of these by its name, and gives it options."""

    name: ClassVar[str]
    options: ClassVar[type[Options]] = Options
    sample_options: ClassVar[Mapping[str, Any]] = {}
    """`eve plugins check` uses these where the defaults are not enough."""


class Family(Configurable[OptionsT]):
    """Quantizers and repairs have these members in common."""

    wire_version: ClassVar[int] = 1
    """Raise it whenever `decode` would give other bits for the same frame."""
    needs: ClassVar[tuple[Statistic, ...]] = ()
    """The family is handed these statistics, and sees no others."""

    def wants(self, options: OptionsT) -> tuple[Statistic, ...]:
        """Override this where the options decide which of `needs` are worth collecting."""
        return self.needs

    def check(self, shape: Shape, options: OptionsT) -> None:
        """Raise PluginError if the options cannot work on this shape. Called before any expensive work."""


class Quantizer(Family[OptionsT]):
    """Turns a projection's weight into a frame of bytes, and back."""

    @abstractmethod
    def encode(self, weight: Array, statistics: Statistics, options: OptionsT) -> bytes: ...

    @abstractmethod
    def decode(self, frame: bytes) -> Array:
        """Read the weight from the frame alone. Raise FrameError for bytes that `encode` could not have written."""


class Group(msgspec.Struct, frozen=True):
    """This says where a projection stands among the targets that are quantized together."""

    tables: bytes
    surveys: Sequence[Array]
    """The projection's own survey comes first, then those of the projections still to come."""
    bytes_left: int | None
    """This many bytes remain for this frame and the later ones, net of overhead. It is None without a budget."""


class GroupQuantizer(Family[OptionsT]):
    """Quantizes all the targets together, under one byte budget and with one paid frame of tables.

    Every projection is surveyed first and then each is encoded in turn, so memory does not grow with the model.
    """

    def budget(self, weights: int, options: OptionsT) -> int | None:
        """Return the most bytes that the whole envelope of this many weights may take. The runner enforces it."""
        return None

    @abstractmethod
    def survey(self, weight: Array, statistics: Statistics, options: OptionsT) -> Array:
        """Summarize one projection briefly. No student exists yet, so only the teacher's statistics are given."""

    def tables(self, surveys: Sequence[Array], options: OptionsT) -> bytes:
        """Return what all the frames share, such as a codebook. The envelope holds it once."""
        return b""

    @abstractmethod
    def encode(self, weight: Array, statistics: Statistics, options: OptionsT, group: Group) -> bytes: ...

    @abstractmethod
    def decode(self, frame: bytes, tables: bytes) -> Array:
        """Read the weight from these bytes alone. Raise FrameError for any that `encode` could not have written."""


AnyQuantizer: TypeAlias = Quantizer[Any] | GroupQuantizer[Any]


def decode_frame(family: AnyQuantizer, frame: bytes, tables: bytes) -> Array:
    return family.decode(frame, tables) if isinstance(family, GroupQuantizer) else family.decode(frame)


class Rescalable(ABC):
    """This marks a quantizer whose frames hold scales that can be changed at no cost in bytes."""

    @abstractmethod
    def scale_groups(self, frame: bytes) -> Array:
        """Say which of a row's scales each column uses, as integers from zero, [in]."""

    @abstractmethod
    def rescale(self, frame: bytes, gains: Array) -> bytes:
        """Return a frame of the same length, with each scale multiplied by its gain, [out, groups]."""


class Grid(msgspec.Struct, frozen=True, kw_only=True):
    """A grid gives weight = scale * (code - zero), for groups of `group_size` neighbouring columns."""

    bits: int
    group_size: int
    codes: Array
    """The codes are unsigned and below 2^bits, [out, in]."""
    zeros: Array
    """The zero points are unsigned and below 2^bits, [out, groups]."""
    scales: Array
    """The scales are FP32, [out, groups]."""


class Gridded(ABC):
    """This marks a quantizer whose frames are plain integer grids, which other runtimes can read."""

    @abstractmethod
    def grid(self, frame: bytes) -> Grid: ...


class Parameter(msgspec.Struct, frozen=True):
    """A parameter is one array of a repair."""

    value: Array
    scale: Array | None = None
    """This size of a natural change is broadcast, and multiplies the learning rate. None leaves `value` untrained."""


class Correction(msgspec.Struct, frozen=True):
    """A repair's frame adds this to a projection."""

    weight: Array
    bias: Array | None = None


class Repair(Family[OptionsT]):
    """A repair corrects a quantized projection with parameters that the runner trains."""

    @abstractmethod
    def initialize(
        self, error: Array, statistics: Statistics, options: OptionsT, rng: np.random.Generator
    ) -> Mapping[str, Parameter]:
        """Return the parameters at epoch zero. `error` is the original weight minus the decoded base."""

    @abstractmethod
    def effect(self, inputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        """Compute what is added to the projection's output, differentiably: [..., in] -> [..., out]."""

    @abstractmethod
    def encode(self, parameters: Mapping[str, Array]) -> bytes: ...

    @abstractmethod
    def decode(self, frame: bytes) -> Correction:
        """Read the correction from the frame alone. Raise FrameError for bytes that `encode` could not have written."""


class Base(msgspec.Struct, frozen=True):
    """This holds one projection of a quantized model that has no repair."""

    family: AnyQuantizer
    frame: bytes
    weight: Array
    """The frame decodes to this weight."""


class Retuning(Family[OptionsT]):
    """A retuning adds no frame: it trains what the base's frame already holds, and writes that frame again."""

    def check_base(self, family: AnyQuantizer) -> None:
        """Raise PluginError if it cannot retune this family. Called before any expensive work."""

    @abstractmethod
    def initialize(
        self, base: Base, statistics: Statistics, options: OptionsT, rng: np.random.Generator
    ) -> Mapping[str, Parameter]:
        """Return the parameters at epoch zero."""

    @abstractmethod
    def effect(self, inputs: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        """Compute what is added to the projection's output, differentiably: [..., in] -> [..., out]."""

    @abstractmethod
    def encode(self, base: Base, parameters: Mapping[str, Array]) -> bytes:
        """Return the frame that takes the place of the base's, for the base's family to decode."""


AnyRepair: TypeAlias = Repair[Any] | Retuning[Any]
