"""Measuring one prompt's logits with the metric that a spec names."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from eve_plugins import Answers, PluginError
from eve_plugins.metrics.metric import measure_logits, metric_tokens
from eve_plugins.unpinned import watched
from eve_runner.errors import EveError
from eve_runner.spec.plugin_tables import PluginTable, load_table


class PromptMetric:
    """This binds a metric to the target and the foil of one prompt, which `name` stands for in errors."""

    def __init__(self, table: PluginTable, name: str, target: int, foil: int, vocabulary: int) -> None:
        self._metric, self._options = load_table("metric", table)
        self._name, self._answers = name, Answers(target=target, foil=foil)
        with self._calling():
            self.tokens = metric_tokens(self._metric, self._answers, self._options, vocabulary)

    def measure(self, logits: Tensor) -> Tensor:
        """Return an FP64 number for each row. The columns are `tokens`, or the whole vocabulary if that is None."""
        if not logits.isfinite().all():
            raise EveError(f"{self._name}: the logits are not finite")
        with self._calling():
            return measure_logits(self._metric, logits, self._answers, self._options)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            with watched(self._metric, self._options):
                yield
        except PluginError as error:
            raise EveError(f"{self._name}: {error}") from error
