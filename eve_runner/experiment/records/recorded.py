"""Reading a finished experiment back. Loads no torch."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

from eve_plugins import Array
from eve_runner.errors import EveError
from eve_runner.experiment.records import stored
from eve_runner.experiment.records.stored import DecodedTexts, ExperimentReceipt, Output, Prompt
from eve_store import Link, Reader


class Answer(NamedTuple):
    """An answer holds one input, and what the model made of it."""

    prompt: Prompt
    output: Output
    texts: DecodedTexts

    @property
    def text(self) -> str:
        return self.texts.of(self.output.generated)


class Findings:
    """This reads a result and its protocol, whether or not a receipt names them yet."""

    def __init__(self, store: Reader, result: Link) -> None:
        self.store = store
        self.link = result

    @cached_property
    def result(self) -> stored.ExperimentResult:
        return self.store.load(self.link, stored.ExperimentResult)

    @cached_property
    def protocol(self) -> stored.ExperimentProtocol:
        return self.store.load(self.result.protocol, stored.ExperimentProtocol)

    @cached_property
    def patching(self) -> stored.PatchingResult | None:
        return self.store.load(self.result.patching, stored.PatchingResult) if self.result.patching else None

    @cached_property
    def sweep(self) -> stored.SweepResult | None:
        return self.store.load(self.result.sweep, stored.SweepResult) if self.result.sweep else None

    def prompts(self) -> Iterator[Prompt]:
        for link in self.protocol.prompts:
            yield from self.store.load(link, stored.Prompts).prompts

    def answers(self, point: int | None = None) -> Iterator[Answer]:
        """Yield each input's answer. Under a sweep they are the baseline's, or those of the point with this number."""
        for link, shard in zip(self.protocol.prompts, self.result.shards, strict=False):
            outputs = self.store.load(shard.outputs if point is None else shard.points[point], stored.Outputs).outputs
            texts = self.store.load(shard.texts, DecodedTexts)
            for prompt, output in zip(self.store.load(link, stored.Prompts).prompts, outputs, strict=True):
                yield Answer(prompt, output, texts)

    def every_answer(self) -> Iterator[Answer]:
        """Yield the answers of the run or its baseline, and then those of each point of its sweep."""
        for point in (None, *range(len(self.sweep.points) if self.sweep else 0)):
            yield from self.answers(point)

    def lens(self, output: Output) -> list[stored.LensReading]:
        return self.store.load(output.lens, stored.LensReadings).readings if output.lens else []

    def pairs(self) -> list[stored.AlignedPair]:
        return [pair for link in self.protocol.pairs for pair in self.store.load(link, stored.Pairs).pairs]

    def baselines(self) -> list[tuple[float, float]]:
        """Return the metric's two values for each pair, without a patch."""
        return [pair for piece in self._pieces for pair in piece.baselines]

    def patched(self, site: str) -> Array:
        """The metric's grid is [pairs, layers, positions], with a last axis of heads at a site that has them."""
        import numpy as np

        return np.concatenate([self.store.read_array(piece.sites[site]) for piece in self._pieces])

    @cached_property
    def _pieces(self) -> list[stored.PatchedPairs]:
        return [self.store.load(link, stored.PatchedPairs) for link in (self.patching.pieces if self.patching else ())]


class RecordedExperiment(Findings):
    """This reads the run that a receipt describes."""

    def __init__(self, store: Reader, receipt: Link) -> None:
        if not self.is_experiment(store, receipt):
            raise EveError(f"{receipt.id[:12]} is not an experiment, but of the kind {store.kind(receipt)}")
        self.receipt_link = receipt
        self.receipt = store.load(receipt, ExperimentReceipt)
        super().__init__(store, self.receipt.result)

    @staticmethod
    def is_experiment(store: Reader, link: Link) -> bool:
        return store.kind(link) == ExperimentReceipt.__struct_config__.tag

    @classmethod
    def verified(cls, store: Reader, receipt: Link) -> Self:
        from eve_store import require_verified, verify

        require_verified(verify(store, receipt), "the run does not verify")
        return cls(store, receipt)
