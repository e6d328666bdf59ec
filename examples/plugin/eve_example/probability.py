"""A metric: the probability of the target less that of the foil."""

from typing import Annotated

from msgspec import Meta

from eve_plugins import Metric, Options, hookimpl


class ProbabilityOptions(Options, frozen=True):
    temperature: Annotated[float, Meta(gt=0)] = 1.0


class ProbabilityDifference(Metric):
    name = "probability-difference"
    options = ProbabilityOptions

    def measure(self, logits, answers, options):
        probabilities = (logits / options.temperature).softmax(-1)
        return probabilities[:, answers.target] - probabilities[:, answers.foil]


@hookimpl
def eve_metrics():
    return [ProbabilityDifference()]
