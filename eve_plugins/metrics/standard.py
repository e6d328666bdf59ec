"""The built-in metrics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from eve_plugins import Answers, Metric, Options, hookimpl

if TYPE_CHECKING:
    from torch import Tensor


class LogitDifference(Metric[Options]):
    name = "logit-difference"

    def tokens(self, answers: Answers, options: Options) -> tuple[int, int]:
        return answers.target, answers.foil

    def measure(self, logits: Tensor, answers: Answers, options: Options) -> Tensor:
        return logits[:, 0] - logits[:, 1]


@hookimpl
def eve_metrics() -> list[Metric[Any]]:
    return [LogitDifference()]
