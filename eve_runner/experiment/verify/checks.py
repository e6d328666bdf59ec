"""What `eve-store verify` checks in an experiment, beyond the hashes of its objects. Runs no model."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

from eve_runner.experiment.records import stored
from eve_runner.experiment.records.recorded import Answer, RecordedExperiment
from eve_runner.experiment.records.selection import select
from eve_runner.experiment.records.sites import layers_of, positions_of
from eve_runner.experiment.records.stored import EFFECT, LENS
from eve_runner.experiment.spec.analyses import intervention_sets
from eve_runner.experiment.spec.hooks import Bundle, CurrentRun, Intervention
from eve_runner.experiment.verify.figures import figure_checks
from eve_runner.experiment.verify.files import check_files
from eve_runner.experiment.verify.protocol import ProtocolChecks
from eve_runner.graph.trace import TakenStep, Trace
from eve_runner.runs.checks import require
from eve_store import Check, CheckContext, Link, StoreError, Tensor, link_to, run_check

DTYPES = {"f32": "float32", "f16": "float16"}


def check_experiment(context: CheckContext, link: Link) -> Iterator[Check]:
    def receipt_schema() -> str:
        context.store.load(link, stored.ExperimentReceipt)
        return "the receipt is a well-formed eve.experiment-receipt.v1"

    yield (first := run_check("receipt schema", receipt_schema))
    if first.status != "passed":
        return
    run = RecordedExperiment(context.store, link)
    checks, terms = _Checks(run), ProtocolChecks(run)
    named: dict[str, Callable[[], str]] = {
        "record kinds": checks.record_kinds,
        "required objects": checks.required_objects,
        "run complete": checks.run_complete,
        "result schema": checks.result_schema,
        "result complete": checks.result_complete,
        "capture index": checks.capture_index,
        "tensor payload": checks.tensor_payload,
        "token selection records": checks.token_selections,
        "intervention references": checks.intervention_references,
        "semantic hash": terms.semantic_hash,
        "payload hash": checks.payload_hash,
        "step outputs": checks.step_outputs,
        "pins": terms.pins,
        "hook sites": terms.hook_sites,
        "route": terms.route,
    }
    yield from (run_check(name, check) for name, check in named.items())
    # The rest are those that the protocol calls for, and "result schema" has told of one that cannot be read.
    with suppress(StoreError):
        if run.protocol.interventions or run.protocol.patching:
            yield run_check("operations and metrics", terms.operations_and_metrics)
        if run.protocol.bundle_rows:
            yield run_check("source rows", terms.source_rows)
        yield from (run_check(name, check) for name, check in figure_checks(run))
    yield from check_files(context, run)


class _Checks:
    def __init__(self, run: RecordedExperiment) -> None:
        self._run, self._store, self._receipt = run, run.store, run.receipt

    def record_kinds(self) -> str:
        kinds = {"protocol": "experiment-protocol", "result": "experiment-result", "trace": "trace"}
        for name, kind in (kinds | {"spec": "content", "provenance": "provenance"}).items():
            found = self._store.kind(getattr(self._receipt, name))
            require(found == f"eve.{kind}.v1", f"the receipt's {name} is of the kind {found}, not eve.{kind}.v1")
        return "the receipt's five links lead to records of the right kinds"

    def required_objects(self) -> str:
        protocol, shards = self._run.protocol, self._run.result.shards
        links = [*protocol.prompts, *protocol.pairs, *(it for shard in shards for it in (shard.outputs, shard.texts))]
        for link in links + [link for shard in shards for link in shard.points]:
            require(self._store.has(link), f"the record {link.id} is missing")
        return "every record of prompts and outputs is here"

    def run_complete(self) -> str:
        missing = [name for name in self._claimed if name not in self._steps]
        require(not missing, f"the trace has no step {', '.join(missing)}")
        return f"the trace holds the {len(self._claimed)} step(s) that the result needs"

    def result_schema(self) -> str:
        protocol = self._run.protocol
        require(
            (self._run.patching is None) == (protocol.patching is None), "patching is asked for or present, not both"
        )
        require((self._run.sweep is None) == (protocol.sweep is None), "a sweep is asked for or present, not both")
        return "the result is well formed, and has the parts that its protocol asks for"

    def result_complete(self) -> str:
        run, protocol = self._run, self._run.protocol
        require(len(run.result.shards) == len(protocol.prompts) * protocol.runs_inputs, "shards of outputs are missing")
        points = protocol.sweep.points() if protocol.sweep else []
        require(points == [it.point for it in (run.sweep.points if run.sweep else ())], "the sweep has other points")
        require(all(len(it.points) == len(points) for it in run.result.shards), "the outputs of a point are missing")
        require(len(run.baselines()) == len(run.pairs()), "the results of some pairs are missing")
        count = 0
        for count, (_, (prompt, output, _)) in enumerate(self._answers(), 1):  # noqa: B007
            require(output.input == prompt.id, f"the output in the place of {prompt.id} is that of {output.input}")
            require(len(output.generated) <= protocol.generation.max_new_tokens, f"{prompt.id} has too many tokens")
            require(bool(output.lens) == (LENS in prompt.selections), f"the lens of {prompt.id} is missing or unasked")
            require(
                (output.logit_difference is None) == (prompt.contrast is None),
                f"the metric of {prompt.id} is missing or unasked",
            )
        return f"{count:,} output(s) and {len(run.pairs()):,} pair(s), one for each that is asked for"

    def capture_index(self) -> str:
        count = 0
        for _, (prompt, output, _) in self._answers():
            asked = [it for it in self._run.protocol.captures if it.id in prompt.selections]
            expected = [
                (it.id, it.site, layers_of(it), list(positions_of(it, prompt, 0)), it.storage != "summary-only")
                for it in asked
            ]
            found = [(it.id, it.site, it.layers, it.positions, it.tensor is not None) for it in output.captures]
            require(found == expected, f"the captures of {prompt.id} are not those that the protocol asks for")
            count += len(found)
        return f"{count:,} capture(s) have the sites, layers and positions that were asked for"

    def tensor_payload(self) -> str:
        tables, tensors = {it.id: it for it in self._run.protocol.captures}, []
        for _, (prompt, output, _) in self._answers():
            for it in output.captures:
                name, shape = f"{it.id}/{prompt.id}", (len(it.layers), len(it.positions), it.width)
                require(len(it.summaries) == (0 if it.tensor else len(it.layers)), f"{name} lacks a summary a layer")
                for summary in it.summaries:
                    given = {value is not None for value in (summary.minimum, summary.maximum, summary.mean)}
                    fits = 0 <= summary.finite <= shape[1] * shape[2] and given == {summary.finite > 0}
                    require(fits, f"a summary of {name} does not fit its count of finite values")
                if it.tensor:
                    require(it.tensor.private or not tables[it.id].private, f"{name} is private, but its tensor is not")
                    tensors.append((name, it.tensor, (DTYPES[tables[it.id].dtype], shape)))
        # A withheld tensor ends the check, so it comes after all that are here.
        for name, link, expected in sorted(tensors, key=lambda it: it[1].private and not self._store.has(it[1])):
            tensor = self._store.load(link, Tensor)
            require(
                (tensor.dtype, tensor.shape) == expected, f"{name} is {tensor.dtype} {tensor.shape}, not {expected}"
            )
        return f"{len(tensors):,} tensor(s) have the shapes and dtypes that are stated"

    def token_selections(self) -> str:
        protocol, count = self._run.protocol, 0
        hooks = (*protocol.captures, *protocol.interventions)
        asking = [(it, None if it.inputs == "all" else set(it.inputs)) for it in hooks]
        for prompt in self._run.prompts():
            tokens, size = prompt.tokens, len(prompt.tokens.text.encode())
            require(
                len(tokens.ids) == len(tokens.pieces) == len(tokens.offsets),
                f"the lists of {prompt.id} differ in length",
            )
            ordered = all(list(bounds) == sorted(bounds) for bounds in zip(*tokens.offsets, strict=True))
            inside = all(0 <= start <= end <= size for start, end in tokens.offsets)
            require(ordered and inside, f"the offsets of {prompt.id} go backwards or leave its text")
            asked = {it.id: it.tokens for it, ids in asking if ids is None or prompt.id in ids}
            recorded = {id: it.selector for id, it in prompt.selections.items() if id not in (LENS, EFFECT)}
            require(recorded == asked, f"the selectors of {prompt.id} are not the protocol's")
            for id, selection in prompt.selections.items():
                again = select(f"{prompt.id}/{id}", selection.selector, tokens, prompt.message)
                require(again == selection, f"the selection of {id} in {prompt.id} does not recompute")
                count += 1
        return f"{count:,} selection(s) recompute from the recorded tokens and offsets"

    def intervention_references(self) -> str:
        protocol, count = self._run.protocol, 0
        usable = {(it.id, it.site) for it in protocol.captures if it.storage != "summary-only"}
        for hook in protocol.interventions:
            source = hook.source
            require(
                not isinstance(source, CurrentRun) or (source.capture_id, hook.site) in usable,
                f"the source of {hook.id} is not declared",
            )
        bundled = {hook.id for hook in protocol.interventions if isinstance(hook.source, Bundle)}
        require(
            bundled == protocol.bundle_rows.keys(), "the recorded rows are not those of the sources from other runs"
        )
        for hooks, (prompt, output, _) in self._answers():
            expected = [
                (
                    hook.id,
                    hook.site,
                    layer,
                    hook.operation["kind"],
                    hook.source.kind if hook.source else None,
                    list(positions_of(hook, prompt, len(output.generated))),
                )
                for hook in hooks
                if hook.id in prompt.selections
                for layer in layers_of(hook)
            ]
            found = [
                (it.intervention, it.site, it.layer, it.operation, it.source, it.positions) for it in output.events
            ]
            require(found == expected, f"the events of {prompt.id} are not the interventions that were asked for")
            count += len(found)
        return f"every source is declared, and {count:,} event(s) match the interventions"

    def payload_hash(self) -> str:
        id = self._run.receipt_link.id
        for name in self._store.refs.names():
            parts = name.split("/")
            if len(parts) > 2 and parts[-3] == "runs" and parts[-1] == id:
                ref = self._store.refs.entry(name)
                require(ref is None or ref.target.id == id, f"the ref {name} names another receipt than its own")
        return f"the receipt is {id[:12]}, and every ref that bears this id names it"

    def step_outputs(self) -> str:
        for name, id in self._claimed.items():
            require(
                name in self._steps and self._steps[name].output == id,
                f"the result does not hold what the step {name} gave",
            )
        for name, (role, link) in self._asked().items():
            require(self._steps[name].recipe.inputs.get(role) == link.id, f"the step {name} was given other {role}")
        return f"the result holds exactly what {len(self._claimed)} step(s) gave"

    @cached_property
    def _steps(self) -> dict[str, TakenStep]:
        return {step.name: step for step in self._store.load(self._receipt.trace, Trace).steps}

    def _asked(self) -> dict[str, tuple[str, Link]]:
        """Derive the prompts or pairs that each step must have been given, going by the protocol."""
        protocol = self._run.protocol
        asked = {f"patching/{at}": ("pairs", link) for at, link in enumerate(protocol.pairs)}
        groups = range(len(intervention_sets(protocol.interventions, protocol.sweep)))
        for number, link in enumerate(protocol.prompts if protocol.runs_inputs else ()):
            asked |= {stored.shard_step(number, group): ("prompts", link) for group in groups}
        return asked

    @cached_property
    def _claimed(self) -> dict[str, str]:
        """Derive the output that each step must have had, going by the result."""
        run = self._run
        claimed = {f"patching/{at}": link.id for at, link in enumerate(run.patching.pieces if run.patching else ())}
        groups = intervention_sets(run.protocol.interventions, run.protocol.sweep)
        for number, shard in enumerate(run.result.shards):
            links = iter([shard.outputs, *shard.points])
            for group, sets in enumerate(groups):
                given = stored.OutputSets([link for _, link in zip(sets, links, strict=False)])
                claimed[stored.shard_step(number, group)] = link_to(given).id
        return claimed

    def _answers(self) -> Iterator[tuple[list[Intervention], Answer]]:
        """Yield every output of the run and of its sweep, with the interventions that it was made under."""
        groups = intervention_sets(self._run.protocol.interventions, self._run.protocol.sweep)
        for number, hooks in enumerate(hooks for group in groups for hooks in group):
            yield from ((hooks, answer) for answer in self._run.answers(number - 1 if number else None))
