"""What a study would compute, and roughly what it would need."""

from pathlib import Path
from tempfile import TemporaryDirectory

from eve_plugins.contracts import STUDENT_STATISTICS
from eve_runner.graph.executor import Executor
from eve_runner.runs.outcomes import LIBRARY_BYTES, Plan, PlannedStep
from eve_runner.study.run import stages
from eve_runner.study.run.replication import Replication
from eve_runner.study.steps.graph import REPLAY_TOKENS, SENSITIVITY_TOKENS, StudyGraph
from eve_runner.study.steps.resolution import Study
from eve_store import Store, link_to

ASSUMED_BITS = 3  # no plugin is asked its size
RESERVE_SHARE = 0.1  # of its projection, likewise assumed


def plan_study(study: Study, executor: Executor, replication: str) -> Plan:
    """Writes nothing to the store."""
    with TemporaryDirectory() as folder:
        windows = stages.store_windows(Store(Path(folder)), study)
    ref = Replication(executor.workspace.store, study.spec.study.name, replication).ref
    graph = StudyGraph(study.protocol, study.pinned, study.spec.execution, windows, ref)
    foreseen = stages.foreseen(graph, executor, evaluated=True)
    steps = [PlannedStep(step.name, executor.cached(step) is not None) for step in foreseen]
    sizes = _output_sizes(study)
    disk = sum(sizes.get(step.name.partition("/")[0], 0) for step in steps if not step.cached)
    return Plan(
        protocol=link_to(study.protocol).id, steps=steps, disk_bytes=int(disk), memory_bytes=int(_memory(study))
    )


def _output_sizes(study: Study) -> dict[str, float]:
    """Estimates the bytes of a step's output, by the first part of its name."""
    protocol = study.protocol
    sizes = protocol.model.dimensions
    return {
        "targets": 12 * protocol.top * protocol.calibration.tokens,
        "statistics": 4 * (3 * sizes.width**2 + sizes.mlp_width**2),
        "sensitivities": 4 * sum(sizes.shape(it.name)[0] ** 2 for it in protocol.targets if not it.is_table),
        "base": ASSUMED_BITS / 8 * protocol.target_weights / len(protocol.projections),
        "fit": 14 * RESERVE_SHARE * sizes.width * sizes.mlp_width * len(protocol.blocks),
        "fresh": 8 * sizes.width * sum(terms.tokens for terms in protocol.fresh) / len(protocol.fresh),
    }


def _memory(study: Study) -> float:
    """Adds up the weights, which stay, and the largest of the activations that come and go."""
    protocol = study.protocol
    sizes, tokens, context = protocol.model.dimensions, protocol.calibration.tokens, protocol.calibration.context
    wanted = {name for base in protocol.bases for name in base.method.wants("quantizer")}
    blocks, head = sizes.layers * protocol.block_weights, sizes.vocabulary * sizes.width
    # Besides each weight, the tuned kernels keep it packed, and after a backward pass its transpose too.
    copies = 3 if protocol.repairs or "sensitivity" in wanted else 2
    weights = copies * blocks + 4 * head + 2 * protocol.target_weights
    batch = max((repair.batch_contexts for repair in protocol.repairs), default=0) * context
    training = batch * sizes.layers * (10 * sizes.width + 2 * sizes.mlp_width)
    replay = 2 * max(REPLAY_TOKENS, context) * sizes.vocabulary
    moments = 4 * sizes.mlp_width**2
    streams = ("sensitivity" in wanted) * min(tokens, SENSITIVITY_TOKENS) * sizes.layers * sizes.width
    drift = bool(wanted & STUDENT_STATISTICS) * tokens * (14 * sizes.width + 4 * sizes.mlp_width)
    return LIBRARY_BYTES + 4 * (weights + max(training, replay, moments, streams, drift))
