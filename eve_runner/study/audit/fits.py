"""Computing fitting steps again from their recorded inputs.

A stored envelope can score as recorded and still be a sabotaged baseline, or a fit to the test text. On another
machine an honest step gives other bits too, so the two outputs are set side by side in a cheap measure. Where that
leaves doubt, the whole candidate is fitted again and scored.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np

from eve_plugins import Array
from eve_runner.eeb1.envelope import Piece, decode
from eve_runner.engine.projection import Projection, Replacement
from eve_runner.graph.step import Job, Step
from eve_runner.runs.audit.auditor import compute
from eve_runner.runs.audit.findings import Finding
from eve_runner.study.audit.equivalence import compare_fits
from eve_runner.study.audit.scores import measure
from eve_runner.study.audit.subject import AuditedStudy
from eve_runner.study.operations import envelopes, fitting, statistics
from eve_runner.study.records.candidates import pieces, replacements
from eve_runner.study.records.history import history, outcome
from eve_runner.study.records.protocol import CatalogEntry, WindowTerms
from eve_runner.study.records.stored import Built, Checkpoint, Envelope, Fitted, Frame, Losses, Window
from eve_runner.study.steps.parameters import BlockFitParameters, QuantizeParameters, StatisticsParameters
from eve_store import Link

TINY = 1e-30
ERROR_SHARE = 0.03
"""By which the bytes and the output error of a base's step may differ from its repeat's, and leave no doubt."""
PAST_DOUBT = 0.5
"""By which that error may differ at all."""
FAVOUR_SHARE = 0.25
"""By which the recorded weights may gain on the repeat's in going from calibration to a fresh window."""
UPDATE_SHARE = 0.25
"""Of an epoch's whole change to the weights, by which its repeat may end elsewhere."""


class Fits:
    def __init__(self, subject: AuditedStudy, held: Mapping[str, Link]) -> None:
        self._subject, self._store, self._run, self._held = subject, subject.store, subject.run, held
        built = self._store.load(outcome(history(self._store, self._run.receipt.journal), "repairs"), Built)
        self._checkpoints = built.checkpoints
        subject.take_as_recorded(
            {"targets": self._run.teacher.targets}
            | {subject.graph.envelopes[name].name: link for name, link in held.items()}
            | {subject.graph.checkpoints[name].name: link for name, link in built.checkpoints.items()}
        )
        self._moments = cache(self._collect_moments)
        self.doubted: set[str] = set()
        """The candidates for which the cheap measure was not enough."""

    def base_steps(self, base: str) -> list[Step]:
        return [step for name, step in self._subject.graph.steps.items() if name.startswith(f"base/{base}/")]

    def check_base(self, base: str, step: Step) -> Iterator[Finding]:
        recorded = pieces(self._store, self._held[base])
        if recorded[0].header.kind == "tables":  # the repeat would make its own, which the recorded frames do not fit
            self.doubted.add(base)
            return
        again = self._repeat(step, recorded)
        recorded = [it for it in recorded if it.header.projection in {each.header.projection for each in again}]
        if recorded == again:
            yield Finding("error of a base's step", step.name, 0.0, ERROR_SHARE)
            return
        sizes = [sum(it.header.length for it in frames) for frames in (recorded, again)]
        errors = partial(self._error_ratio, list(decode(recorded)), list(decode(again)))
        ratio = errors(self._run.protocol.calibration)
        size = Finding("bytes of a base's step", step.name, abs(sizes[0] / sizes[1] - 1), ERROR_SHARE)
        error = Finding("error of a base's step", step.name, max(ratio, 1 / ratio) - 1, ERROR_SHARE)
        fresh = {terms.id: errors(terms) for terms in self._run.protocol.fresh}
        # Damage can be put where calibration does not look. Honest fits differ more there, having no hold on it.
        unseen = [
            Finding(f"error of a base's step on {id}", step.name, abs(it - 1), 2 * ERROR_SHARE)
            for id, it in fresh.items()
        ]
        yield from self._unless_doubted(base, [size, error, *unseen])
        if not error.passed:
            yield Finding(error.check, error.subject, error.measured, PAST_DOUBT)
            for id, there in fresh.items():
                yield Finding(f"favours {id} over calibration", step.name, ratio / there - 1, FAVOUR_SHARE)

    def is_repeat(self, name: str, envelope: Link) -> bool:
        recorded, again = self._run.envelope(name), self._store.load(envelope, Envelope)
        return (recorded.state, recorded.size) == (again.state, again.size)

    def has_inputs(self, entry: CatalogEntry) -> bool:
        """Whether a checkpoint's step can be computed again by itself, and its output compared."""
        steps = [
            self._subject.graph.targets,
            *([self._subject.graph.checkpoints[_before(entry)]] if entry.epoch else []),
        ]
        return {entry.base, _before(entry), entry.name} <= self._held.keys() and all(
            map(self._subject.is_recorded, steps)
        )

    def check_epoch(self, entry: CatalogEntry) -> Iterator[Finding]:
        graph, before = self._subject.graph, _before(entry)
        if entry.epoch:
            yield self._check_start(before, entry.base)
        checkpoint = self._subject.recompute(graph.checkpoints[entry.name])
        again = self._subject.recompute(graph.envelopes[entry.name], checkpoint=checkpoint)
        off = self._distance(self._held[before], self._held[entry.name], again)
        size, recorded = self._store.load(again, Envelope).size, self._run.catalog.by_name[entry.name].bytes
        findings = [
            Finding("bytes of an epoch", entry.name, abs(size - recorded), self._subject.standard.bytes * size),
            Finding("weights after an epoch", entry.name, off, UPDATE_SHARE),
            Finding("optimizer's state after an epoch", entry.name, self._state_gap(entry, checkpoint), UPDATE_SHARE),
        ]
        yield from self._unless_doubted(entry.name, findings)

    def check_candidate(self, name: str, envelope: Link) -> Iterator[Finding]:
        """Compares a candidate with a second fit of it, on every context."""
        subject = self._subject
        everything = {terms.id: list(range(terms.contexts)) for terms in subject.protocol.windows}
        found = measure(subject, subject.route, {name: envelope}, {name: everything})
        losses = {
            id: Losses(**{loss: list(found.get((name, id, loss), ())) for loss in ("kl", "nll")})  # type: ignore[call-overload]
            for id in everything
        }
        return compare_fits(self._run, name, self._store.load(envelope, Envelope).size, losses, subject.standard)

    def _state_gap(self, entry: CatalogEntry, again: Link) -> float:
        """Gives the gap of a checkpoint's worst array. Those that training leaves alone are set against a new start."""
        start = self._subject.recompute(self._subject.graph.checkpoints[entry._replace(epoch=0).name])
        old, new, first = (self._store.load(it, Checkpoint) for it in (self._checkpoints[entry.name], again, start))
        if (old.arrays.keys(), old.updates) != (
            new.arrays.keys(),
            new.updates,
        ) or old.arrays.keys() != first.arrays.keys():
            return math.inf
        gaps = [0.0]
        for key, link in old.arrays.items():
            other = (first if key.endswith(("/value", "/scale")) else new).arrays[key]
            if other.id != link.id:
                # By magnitude, since the sign of an eigenvector is the library's choice.
                ours, theirs = (np.abs(self._store.read_array(it)).astype(np.float64) for it in (other, link))
                same_shape = ours.shape == theirs.shape
                gaps.append(
                    float(np.linalg.norm(ours - theirs) / (np.linalg.norm(ours) + TINY)) if same_shape else math.inf
                )
        return max(gaps)

    def _check_start(self, name: str, base: str) -> Finding:
        """An epoch carries on from a checkpoint's arrays, which must be the weights that its envelope shows."""
        subject, inputs = self._subject, {"envelope": self._held[base], "checkpoint": self._checkpoints[name]}
        parameters = subject.graph.checkpoints[name].parameters
        encoded = compute(subject.workspace, subject.route, fitting.encode_again, parameters, **inputs)
        inputs["checkpoint"] = self._store.put(encoded)
        again = self._store.put(compute(subject.workspace, subject.route, envelopes.repaired, None, **inputs))
        off = self._distance(self._held[base], self._held[name], again)
        return Finding("arrays of a checkpoint", name, off, UPDATE_SHARE)

    def _distance(self, start: Link, recorded: Link, again: Link) -> float:
        """Measures how far apart the last two envelopes are, as a share of the way from the first to the last."""
        if recorded.id == again.id:
            return 0.0
        first, old, new = (_flat(replacements(self._store, it)) for it in (start, recorded, again))
        off, moved = (float(np.linalg.norm(new - it)) for it in (old, first))
        return off / moved if moved else float(off > 0)

    def _unless_doubted(self, name: str, findings: list[Finding]) -> Iterator[Finding]:
        if all(finding.passed for finding in findings):
            yield from findings
        else:
            self.doubted.add(name)

    def _repeat(self, step: Step, recorded: Sequence[Piece]) -> list[Piece]:
        """Computes a step again, and gives the frames that it adds."""
        store, previous = self._store, step.inputs.get("previous")
        if isinstance(step.parameters, QuantizeParameters):
            frames = [self._subject.recompute(step)]
        else:
            assert isinstance(step.parameters, BlockFitParameters)
            done = [Projection.parse(it.header.projection).part for it in recorded].index(step.parameters.part)
            if isinstance(previous, Step):
                with store.transaction() as tx:
                    earlier = [
                        tx.put_record(Frame(it.header, tx.put_bytes(it.data).as_private())) for it in recorded[:done]
                    ]
                    fitted = tx.put_record(Fitted(earlier, None))
                self._subject.take_as_recorded({previous.name: fitted})
            frames = store.load(self._subject.recompute(step), Fitted).frames[done:]
        return [Piece(it.header, store.read_bytes(it.data)) for it in (store.load(link, Frame) for link in frames)]

    def _error_ratio(self, recorded: list[Replacement], again: list[Replacement], terms: WindowTerms) -> float:
        """The squared error that the recorded weights leave in their outputs on a window, over the repeat's."""
        old, new = (np.array([self._error(it, terms.id) for it in side]) + TINY for side in (recorded, again))
        return float((old / new).mean())

    def _error(self, replacement: Replacement, window: str) -> float:
        projection, weight, _ = replacement
        subject = self._subject
        error = compute(subject.workspace, subject.route, _original, projection) - weight
        if projection.is_table:
            # A row is a token's, and counts by its use. Any token may turn up in other text.
            tokens = self._store.read_array(self._store.load(self._run.result.windows[window], Window).tokens)
            uses = np.bincount(tokens.ravel(), minlength=len(error)) / tokens.size + 1 / len(error)
            return float(uses @ np.square(error).sum(1))
        moment = self._store.read_array(self._moments(projection.block, window)[str(projection)]["second_moment"])
        return float((error @ moment * error).sum())

    def _collect_moments(self, block: int, window: str) -> dict[str, dict[str, Link]]:
        subject, protocol = self._subject, self._subject.protocol
        terms = {it.id: it for it in protocol.windows}[window]
        contexts = protocol.calibration.base_contexts if terms is protocol.calibration else terms.contexts
        collecting = StatisticsParameters(
            projections=[str(it) for it in protocol.targets if it.block == block], contexts=contexts
        )
        collect = partial(compute, subject.workspace, subject.route, statistics.collect)
        return collect(collecting, window=self._run.result.windows[window]).arrays


def _before(entry: CatalogEntry) -> str:
    """The candidate that a checkpoint starts from."""
    return entry._replace(epoch=entry.epoch - 1).name if entry.epoch else entry.base


def _original(job: Job, projection: Projection) -> Array:
    return job.model.weight(projection).cpu().numpy()


def _flat(decoded: Sequence[Replacement]) -> Array:
    biases = [np.zeros(len(weight), np.float32) if bias is None else bias for _, weight, bias in decoded]
    return np.concatenate([*(it.weight.ravel() for it in decoded), *biases])
