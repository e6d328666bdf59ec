"""What the calls return for every kind of run. Each prints as `text()`, or as JSON field by field."""

from typing import Protocol

import msgspec

from eve_runner import terminal
from eve_runner.graph.divergence import Divergence
from eve_runner.spec.reading import Default
from eve_store import some_of

LIBRARY_BYTES = 450_000_000  # the memory of torch and transformers once imported, with which every plan starts


class Printable(Protocol):
    def text(self) -> str: ...


class Validation(msgspec.Struct, frozen=True, kw_only=True):
    schema: str
    name: str
    counts: dict[str, int]
    defaults: list[Default]

    def text(self) -> str:
        counts = ", ".join(f"{name}: {count}" for name, count in self.counts.items())
        defaults = [f"  {default.field} = {msgspec.json.encode(default.value).decode()}" for default in self.defaults]
        return "\n".join([f"{self.name} is a valid {self.schema} ({counts})", "defaults applied:", *defaults])


class PlannedStep(msgspec.Struct, frozen=True):
    name: str
    cached: bool


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    protocol: str
    steps: list[PlannedStep]
    disk_bytes: int
    """An estimate of what the steps that are not cached add to the store."""
    memory_bytes: int
    """An estimate of the peak."""

    def text(self) -> str:
        rows = [(step.name, "cached" if step.cached else "to compute") for step in self.steps]
        summary = terminal.fields(
            protocol=self.protocol,
            steps=f"{len(self.steps)}, of which {sum(step.cached for step in self.steps)} cached",
            disk=f"about {terminal.size(self.disk_bytes)}",
            memory=f"about {terminal.size(self.memory_bytes)}",
        )
        return f"{terminal.table(('step', 'state'), rows)}\n\n{summary}"


class Run(msgspec.Struct, frozen=True, kw_only=True):
    ref: str | None
    """It is None, like `result` and `receipt`, for a study that was told to stop early."""
    protocol: str
    result: str | None
    receipt: str | None
    computed: int
    reused: int

    def text(self) -> str:
        steps = f"{self.computed} computed, {self.reused} reused"
        return terminal.fields(
            ref=self.ref, protocol=self.protocol, result=self.result, receipt=self.receipt, steps=steps
        )


class Runtime(msgspec.Struct, frozen=True):
    """A run's time and memory, which never decide whether two runs are the same."""

    seconds: float
    peak_memory: int


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    same_protocol: bool
    same_result: bool
    protocol_differences: list[str]
    """The paths within the protocols at which they differ."""
    parting: Divergence | None
    runtime: tuple[Runtime, Runtime]

    def text(self) -> str:
        return terminal.fields(
            same_protocol=self.same_protocol,
            they_differ_at=some_of(self.protocol_differences, 8) or None,
            same_result=self.same_result,
            first_parting=self.parting and f"step {self.parting.step}: {'; '.join(self.parting.reasons)}",
            runtime=" against ".join(f"{it.seconds:.1f} s and {terminal.size(it.peak_memory)}" for it in self.runtime),
        )


class Reproduction(msgspec.Struct, frozen=True, kw_only=True):
    verdict: str
    reproduced: bool
    """Whether the verdict is one of success."""
    ref: str | None
    """The new run, if the inputs allowed one."""
    reasons: list[str]
    tolerance: float | None = None
    """The tolerance of the `figure` that is nearest to its own, or furthest past it. None where nothing was run."""
    largest_gap: float | None = None
    figure: str | None = None

    def text(self) -> str:
        where = f" ({self.figure})" if self.figure else ", as the result ids are equal"
        gap = "none, as nothing was run" if self.largest_gap is None else f"{self.largest_gap:.3g}{where}"
        tolerance = "none" if self.tolerance is None else f"{self.tolerance:.3g}"
        facts = terminal.fields(ref=self.ref, tolerance=tolerance, largest_gap=gap, verdict=self.verdict)
        return "\n".join([*self.reasons, facts])


class Export(msgspec.Struct, frozen=True, kw_only=True):
    directory: str
    files: list[str]
    format: dict[str, object] | None = None
    """For a candidate, this holds the format's `kind`, `version` and options."""

    def text(self) -> str:
        return f"wrote {len(self.files)} files to {self.directory}"
