"""What `eve-store verify` checks in an experiment, beyond the hashes of its objects. Runs no model."""

from collections.abc import Callable, Iterator
from functools import cached_property

import msgspec

from eve_runner.checks import check_run, require
from eve_runner.experiment import records
from eve_runner.experiment.deep_checks import check_files
from eve_runner.experiment.recorded import Answer, Recorded
from eve_runner.experiment.records import EFFECT, LENS
from eve_runner.experiment.selection import select
from eve_runner.experiment.sites import layers_of, positions_of
from eve_runner.experiment.spec.analyses import intervention_sets
from eve_runner.experiment.spec.experiment import ExperimentSpec
from eve_runner.experiment.spec.hooks import SOURCELESS, Bundle, CurrentRun, Intervention
from eve_runner.graph.trace import Trace
from eve_store import Check, CheckContext, Link, Tensor, link_to, run_check

DTYPES = {"f32": "float32", "f16": "float16"}


def check_experiment(context: CheckContext, link: Link) -> Iterator[Check]:
    def receipt_schema() -> str:
        context.store.load(link, records.ExperimentReceipt)
        return "the receipt is a well-formed eve.experiment-receipt.v1"

    yield (first := run_check("receipt schema", receipt_schema))
    if first.status != "passed":
        return
    run = Recorded(context.store, link)
    checks = _Checks(run)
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
        "semantic hash": checks.semantic_hash,
        "payload hash": checks.payload_hash,
        "step outputs": checks.step_outputs,
    }
    yield from (run_check(name, check) for name, check in named.items())
    yield from check_run(context, run.receipt)
    yield from check_files(context, run)


class _Checks:
    def __init__(self, run: Recorded) -> None:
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
        missing = [name for name in self._claimed if name not in self._taken]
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
        run, count = self._run, 0
        dtypes = {it.id: DTYPES[it.dtype] for it in run.protocol.captures}
        for _, (prompt, output, _) in self._answers():
            for it in output.captures:
                name = f"{it.id}/{prompt.id}"
                require(len(it.summaries) == (0 if it.tensor else len(it.layers)), f"{name} lacks a summary a layer")
                if it.tensor:
                    tensor, count = self._store.load(it.tensor, Tensor), count + 1
                    expected = dtypes[it.id], (len(it.layers), len(it.positions), it.width)
                    require(
                        (tensor.dtype, tensor.shape) == expected,
                        f"{name} is {tensor.dtype} {tensor.shape}, not {expected}",
                    )
        for site, summary in run.patching.sites.items() if run.patching else ():
            values, mean, count = run.patched(site), self._store.read_array(summary.mean), count + 1
            require(
                run.patching and values.shape[1:3] == (len(run.patching.layers), len(run.patching.positions)),
                f"the grid of {site} has other axes",
            )
            require(
                (values.mean(0, "float64").astype("float32") == mean).all(), f"the mean at {site} does not recompute"
            )
        return f"{count:,} tensor(s) have the shapes and dtypes that are stated"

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
                isinstance(hook.operation, SOURCELESS) == (source is None), f"{hook.id} has the wrong kind of source"
            )
            require(
                not isinstance(source, CurrentRun) or (source.capture_id, hook.site) in usable,
                f"the source of {hook.id} is not declared",
            )
            require(
                isinstance(source, Bundle) == (hook.id in protocol.bundle_rows),
                f"the rows of {hook.id} are not recorded",
            )
        for hooks, (prompt, output, _) in self._answers():
            expected = [
                (
                    hook.id,
                    hook.site,
                    layer,
                    hook.operation.kind,
                    list(positions_of(hook, prompt, len(output.generated))),
                )
                for hook in hooks
                if hook.id in prompt.selections
                for layer in layers_of(hook)
            ]
            found = [(it.intervention, it.site, it.layer, it.operation, it.positions) for it in output.events]
            require(found == expected, f"the events of {prompt.id} are not the interventions that were asked for")
            count += len(found)
        return f"every source is declared, and {count:,} event(s) match the interventions"

    def semantic_hash(self) -> str:
        receipt, protocol = self._receipt, self._run.protocol
        require(self._run.result.protocol.id == receipt.protocol.id, "the result answers another protocol")
        spec = msgspec.json.decode(self._store.read_bytes(receipt.spec), type=ExperimentSpec)
        agree = {
            "name": spec.experiment.name == receipt.name,
            "seed": spec.experiment.seed == protocol.seed,
            "generation": spec.generation == protocol.generation,
            "inputs": [it.id for it in spec.inputs] == [it.id for it in self._run.prompts()],
            "hooks": [it.id for it in spec.hooks.values()]
            == [it.id for it in (*protocol.captures, *protocol.interventions)],
        }
        require(
            all(agree.values()), f"the recorded spec disagrees on: {', '.join(it for it in agree if not agree[it])}"
        )
        return f"the result {receipt.result.id[:12]} answers the receipt's protocol, which its spec agrees with"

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
            require(self._taken.get(name) == id, f"the result does not hold what the step {name} gave")
        return f"the result holds exactly what {len(self._claimed)} step(s) gave"

    @cached_property
    def _taken(self) -> dict[str, str]:
        return {step.name: step.output for step in self._store.load(self._receipt.trace, Trace).steps}

    @cached_property
    def _claimed(self) -> dict[str, str]:
        """The output that each step must have had, going by the result."""
        run = self._run
        claimed = {f"patching/{at}": link.id for at, link in enumerate(run.patching.pieces if run.patching else ())}
        groups = intervention_sets(run.protocol.interventions, run.protocol.sweep)
        for number, shard in enumerate(run.result.shards):
            links = iter([shard.outputs, *shard.points])
            for group, sets in enumerate(groups):
                given = records.OutputSets([link for _, link in zip(sets, links, strict=False)])
                claimed[records.shard_step(number, group)] = link_to(given).id
        return claimed

    def _answers(self) -> Iterator[tuple[list[Intervention], Answer]]:
        """Every output of the run and of its sweep, with the interventions that it was made under."""
        groups = intervention_sets(self._run.protocol.interventions, self._run.protocol.sweep)
        for number, hooks in enumerate(hooks for group in groups for hooks in group):
            yield from ((hooks, answer) for answer in self._run.answers(number - 1 if number else None))
