"""Patching some pairs again: each of them whole, or a part of one pair's grid where even that is too much."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from eve_runner.experiment.audit.readings import Reading
from eve_runner.experiment.operations.patching import average, patch
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.records.sites import listed
from eve_runner.experiment.records.stored import Pairs
from eve_runner.experiment.spec.analyses import Patching, metric_label, metric_of
from eve_runner.graph.workspace import Workspace
from eve_runner.runs.audit.auditor import compute
from eve_runner.runs.audit.sample import AuditSample
from eve_runner.runs.audit.scratch import Scratch
from eve_runner.spec.tables import Hardware
from eve_store import Link


class Cells:
    """A run's patched cells. Each is a mean over the pairs, so one whole pair probes them all."""

    def __init__(
        self, run: RecordedExperiment, table: Patching, store: Scratch, workspace: Workspace, inputs: Mapping[str, Link]
    ) -> None:
        """`inputs` holds the candidate, if there is one."""
        self._run, self._table, self._workspace, self._inputs = run, table, workspace, inputs
        self._store, self._pairs = store, run.pairs()
        self._depths, self._places = list(range(len(listed(table.layers)))), list(range(len(table.positions)))
        self._recorded = {site: run.patched(site) for site in table.sites}
        self.total = sum(values.size for values in self._recorded.values())

    def draw(self, sample: AuditSample, share: float) -> list[int]:
        """Draws the numbers of the pairs to patch."""
        within = share * len(self._pairs)
        places = sample.of(self._places, within)
        self._depths = sample.of(self._depths, within * len(self._places) / len(places))
        self._places = places
        return sample.of(range(len(self._pairs)), share)

    def count(self, pairs: int) -> int:
        return sum(values[:pairs, self._depths][:, :, self._places].size for values in self._recorded.values())

    def measure(self, numbers: Sequence[int], route: Hardware) -> Iterator[tuple[int, list[Reading]]]:
        store, inputs = self._store, dict(self._inputs)
        layers = [listed(self._table.layers)[at] for at in self._depths]
        table = replace(self._table, layers=layers)
        pairs = [replace(it, positions=[it.positions[at] for at in self._places]) for it in self._pairs]
        if table.method == "mean-ablation":
            groups = {f"pairs/{at}": store.put(Pairs([pair])) for at, pair in enumerate(pairs)}
            inputs["means"] = store.put(compute(self._workspace, route, average, table, **groups, **inputs))
        chosen = store.put(Pairs([pairs[at] for at in numbers]))
        patched = compute(self._workspace, route, patch, table, pairs=chosen, **inputs)
        grids, baselines = {site: store.read_array(link) for site, link in patched.sites.items()}, self._run.baselines()
        unpatched = f"unpatched {metric_label(metric_of(table))}"
        for at, number in enumerate(numbers):
            name = f"the pair of {pairs[number].clean}"
            readings = [Reading(unpatched, name, baselines[number], patched.baselines[at])]
            for site, values in self._recorded.items():
                recorded, measured = values[number, self._depths][:, self._places], grids[site][at]
                depth, place, *head = np.unravel_index(np.abs(recorded - measured).argmax(), measured.shape)
                cell = f"layer {layers[depth]}, position {table.positions[self._places[place]]}"
                cell += "".join(f", head {listed(table.heads)[it]}" for it in head)
                readings.append(Reading("patched cell", f"{site}, {cell}, in {name}", recorded, measured))
            yield number, readings
