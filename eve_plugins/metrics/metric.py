"""The contract of a metric, which patching and a sweep's effect measure."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import msgspec

from eve_plugins.contracts import Configurable, OptionsT
from eve_plugins.errors import PluginError

if TYPE_CHECKING:
    from torch import Tensor


class Answers(msgspec.Struct, frozen=True, kw_only=True):
    """A spec gives these token ids for each pair or input that is measured."""

    target: int
    foil: int


class Metric(Configurable[OptionsT]):
    """A metric turns the logits at one token into a number."""

    version: ClassVar[int] = 1
    """Raise it whenever the same options come to mean something else."""

    def tokens(self, answers: Answers, options: OptionsT) -> Sequence[int] | None:
        """Return the ids whose logits `measure` needs, or None for all. A few ids spare patching most of the head."""
        return None

    @abstractmethod
    def measure(self, logits: Tensor, answers: Answers, options: OptionsT) -> Tensor:
        """Return one number for each row of the FP64 `logits`, whose columns are `tokens` in order.

        Each row comes from another run of the same prompt, and its number must not depend on the other rows.
        """


def metric_tokens(metric: Metric[OptionsT], answers: Answers, options: OptionsT, vocabulary: int) -> list[int] | None:
    """Call `metric.tokens` as a run does. Raise PluginError for ids that the model does not have."""
    if (asked := metric.tokens(answers, options)) is None:
        return None
    ids = list(asked)
    if not ids or not all(id in range(vocabulary) for id in ids):
        raise PluginError(f"the metric {metric.name!r} must ask for ids from 0 to {vocabulary - 1}, not {ids!r:.80}")
    return [int(id) for id in ids]


def measure_logits(metric: Metric[OptionsT], logits: Tensor, answers: Answers, options: OptionsT) -> Tensor:
    """Call `metric.measure` as a run does. Raise PluginError unless it gives each row a number that FP32 can hold."""
    values = metric.measure(logits.double(), answers, options)
    if not isinstance(values, type(logits)) or values.shape != logits.shape[:1]:
        found = f"the shape {tuple(values.shape)}" if isinstance(values, type(logits)) else type(values).__name__
        raise PluginError(f"the metric {metric.name!r} returned {found}, not a tensor of ({len(logits)},)")
    if not values.float().isfinite().all():
        raise PluginError(f"the metric {metric.name!r} returned a value that is not finite in FP32")
    return values.double()
