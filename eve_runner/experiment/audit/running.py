"""The course of an experiment's audit: what is always checked, what is drawn, and what is said of the rest."""

from collections.abc import Iterator, Sequence

from eve_runner.experiment.audit.cells import Cells
from eve_runner.experiment.audit.outputs import Claim, measure_outputs
from eve_runner.experiment.audit.readings import Reading, judge
from eve_runner.experiment.audit.repeating import recorded_spec, resolve_again
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.records.stored import DecodedTexts, SweepResult
from eve_runner.experiment.resolve.resolution import Experiment
from eve_runner.experiment.resolve.steps import PassParameters, build
from eve_runner.experiment.results import assembly
from eve_runner.experiment.run.running import put_inputs
from eve_runner.experiment.spec.analyses import Patching
from eve_runner.experiment.spec.experiment import Execution
from eve_runner.graph.executor import Executor
from eve_runner.graph.step import Step
from eve_runner.graph.trace import Trace
from eve_runner.graph.workspace import Workspace
from eve_runner.hardware import environment
from eve_runner.hardware.placement import place
from eve_runner.runs.audit.auditor import Auditor, job_on
from eve_runner.runs.audit.findings import AuditReport, Finding, equality, gap, worst_of_each_check
from eve_runner.runs.audit.routes import fitted_here, second_route
from eve_runner.runs.audit.tolerances import read_tolerances
from eve_runner.runs.repeating import protocol_differences
from eve_runner.spec.reading import convert
from eve_runner.spec.tables import Hardware
from eve_store import Link

SHARE = 0.025  # of the outputs, and of the patched cells


def audit_experiment(auditor: Auditor, link: Link) -> AuditReport:
    run = RecordedExperiment(auditor.store, link)
    experiment = resolve_again(auditor.store, run, auditor.given, fitted_here(recorded_spec(run)["execution"]))
    paths = protocol_differences(auditor.store, run.receipt, experiment.protocol)
    auditor.findings += [Finding("follows from the spec and its inputs", f"protocol.{it}", 1, 0) for it in paths]
    auditor.covered.append("the protocol and the tokens of every prompt, from the spec and the files that it pins")
    if not paths:
        audit_measurements(auditor, run, experiment)
    return auditor.report(auditor.store.load(run.receipt.trace, Trace))


def audit_measurements(auditor: Auditor, run: RecordedExperiment, experiment: Experiment) -> None:
    """Measures a sample of the run again. `experiment` is its spec, resolved here to the run's own protocol."""
    audit = _Audit(auditor, run, experiment)
    findings = [
        *audit.texts(),
        *audit.outputs(),
        *(audit.cells(run.protocol.patching) if run.protocol.patching else ()),
    ]
    auditor.findings += [it for it in findings if not it.passed] + worst_of_each_check(
        it for it in findings if it.passed
    )
    if run.protocol.bundle_rows:
        auditor.not_excluded.append("false rows taken from another run, which that run's own audit measures")
    auditor.not_excluded.append("a choice of these prompts, or of this run, among many that were tried")


class _Audit:
    def __init__(self, auditor: Auditor, run: RecordedExperiment, experiment: Experiment) -> None:
        self._auditor, self._run, self._experiment = auditor, run, experiment
        self._workspace, self._graph = Workspace(auditor.store, experiment.subject.pinned), build(experiment)
        own, recorded = experiment.spec.execution, convert(recorded_spec(run)["execution"], Execution)[0]
        self._routes: tuple[Hardware, Hardware] = own, second_route(own, recorded)
        self._tolerance = read_tolerances(auditor.tolerances).audit
        auditor.sample.take_whole_if_small(sum(step.cost for step in self._graph.steps))

    def texts(self) -> Iterator[Finding]:
        decode = self._experiment.subject.encoder.decode
        for texts in (self._auditor.store.load(shard.texts, DecodedTexts) for shard in self._run.result.shards):
            for ids, text in texts.generated.items():
                yield equality("decoded text", f"the tokens {ids:.40}", text, decode(list(map(int, ids.split()))))
            for id, text in texts.tokens.items():
                yield equality("decoded text", f"the token {id}", text, decode([int(id)], special=True))

    def outputs(self) -> Iterator[Finding]:
        if not self._graph.shards:
            return
        auditor, steps = self._auditor, self._graph.shards[0]
        put_inputs(auditor.store, self._experiment)
        executor = Executor(self._workspace, self._run.protocol.seed, auditor.progress, memoize=False)
        given = {role: it for step in steps for role, it in step.inputs.items() if role != "prompts"}
        inputs = {role: executor.output(it) if isinstance(it, Step) else it for role, it in given.items()}
        groups = [step.parameters for step in steps if isinstance(step.parameters, PassParameters)]
        claims, total = self._draw(groups)
        snapshots: dict[str, bool] = {}

        def measure(some: Sequence[Claim], route: Hardware) -> Iterator[tuple[Claim, list[Reading]]]:
            with job_on(self._workspace, route, inputs) as job:
                yield from measure_outputs(job, groups[0], some, snapshots)

        findings = judge(claims, measure, self._routes, self._tolerance)
        yield from findings
        if not any(it.measured for it in findings) and self._has_recorded_arithmetic():
            yield from (equality("hashes of edited rows", name, True, same) for name, same in snapshots.items())
        elif snapshots:
            auditor.not_excluded.append("a false `snapshot` hash of an edited row, which only the same bits can check")
        auditor.covered.append(
            f"{len(claims):,} of {total:,} output(s), each with its captures, lens and generated text"
        )
        if len(claims) < total:
            auditor.not_excluded.append("a false figure in an output that was not drawn")
        tensors = [(it.id, it.tensor) for claim in claims for it in claim.output.captures if it.tensor]
        if withheld := sorted({id for id, tensor in tensors if not auditor.store.has_all(tensor)}):
            made_of_them = "" if auditor.sample.whole else ", or in a sweep's peak relative L2"
            auditor.not_excluded.append(f"false values in the withheld {', '.join(withheld)}{made_of_them}")
        # Also where nothing is withheld now: a reproduction may have supplied the captures since `verify` ran.
        if auditor.sample.whole and self._run.sweep and any(tensor.private for _, tensor in tensors):
            allowed = max(it.allowed for it in findings if it.check == "final top logit")
            yield from self._peaks(executor, self._run.sweep, allowed)

    def cells(self, table: Patching) -> list[Finding]:
        auditor, envelope = self._auditor, self._experiment.envelope
        cells = Cells(self._run, table, auditor.store, self._workspace, {"candidate": envelope} if envelope else {})
        pairs = cells.draw(auditor.sample, SHARE)
        count = cells.count(len(pairs))
        auditor.covered.append(f"{count:,} of {cells.total:,} patched cells, in {len(pairs):,} pair(s)")
        if count < cells.total:
            auditor.not_excluded.append("a false value in a pair or a cell that was not drawn")
        return judge(pairs, cells.measure, self._routes, self._tolerance)

    def _peaks(self, executor: Executor, sweep: SweepResult, allowed: float) -> Iterator[Finding]:
        """Without the captures `verify` cannot derive a sweep's peaks, so the sweep is run again for them."""
        store, encoder = self._auditor.store, self._experiment.subject.encoder
        outputs = [executor.outputs(steps) for steps in self._graph.shards]
        with store.transaction() as tx:
            shards = [assembly.put_shard(tx, links, encoder) for links in outputs]
        for point, pairs in zip(sweep.points, assembly.compared(store, shards), strict=True):
            off = gap([point.peak_relative_l2], [assembly.peak_relative_l2(store, pairs)], relative=True)
            yield Finding("peak relative L2", point.point.label, off, allowed)

    def _draw(self, groups: list[PassParameters]) -> tuple[list[Claim], int]:
        """Draws outputs evenly over the points of a sweep, and gives the number of all the outputs too."""
        sample, sweep = self._auditor.sample, self._run.protocol.sweep
        sets = [it for group in groups for it in group.interventions]
        labels = ["", *(f" at {point.label}" for point in (sweep.points() if sweep else ()))]
        inputs = sum(len(shard.prompts) for shard in self._experiment.prompts)
        wanted = len(sample.of(range(inputs * len(sets)), SHARE))
        claims = []
        for turn, number in enumerate(sample.shuffled(range(len(sets)))[:wanted]):
            count = wanted // len(sets) + (turn < wanted % len(sets))
            chosen = set(sample.of(range(inputs), count / inputs))
            for at, (prompt, output, _) in enumerate(self._run.answers(number - 1 if number else None)):
                claims += [Claim(prompt.id + labels[number], prompt, sets[number], output)] * (at in chosen)
        return claims, inputs * len(sets)

    def _has_recorded_arithmetic(self) -> bool:
        route = self._routes[0]
        recorded = self._auditor.store.load(self._run.receipt.trace, Trace).model_environments
        libraries = [name for it in recorded for name in it.libraries]
        placement = place(route, self._workspace.pinned)
        return recorded == [environment.describe(route.mode, route.threads, placement, libraries)]
