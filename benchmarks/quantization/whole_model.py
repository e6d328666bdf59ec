"""Quantize every block of SmolLM2-135M with Eve, and score the envelopes as peers.py scores the other tools.

    python whole_model.py scalar entropy-2.3 entropy-3.3 --data path/to/wikitext-2-raw --out results

Each contender leaves its own files under --out, so they can be run at different times; they share one store there.
Only the first to run pays for the statistics, so `scalar`, whose time is compared, must come first in an empty store.
"""

import time
from contextlib import closing
from pathlib import Path

import peers

import eve_runner
from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.workspace import Workspace
from eve_runner.spec.reading import SpecDocument
from eve_runner.study.records import stored
from eve_runner.study.run import stages
from eve_runner.study.steps import graph as steps
from eve_runner.study.steps import resolution
from eve_store import Store

PEER_RATE = peers.BITS + (16 + peers.BITS) / peers.GROUP
BASES = {
    "scalar": {"family": "scalar", "bits": peers.BITS, "group_size": peers.GROUP},
    "entropy-2.3": {"family": "entropy", "bits_per_weight": 2.3},
    "entropy-3.3": {"family": "entropy", "bits_per_weight": PEER_RATE},
    "entropy-2.3-no-drift": {"family": "entropy", "bits_per_weight": 2.3, "drift": False},
    "entropy-3.3-no-drift": {"family": "entropy", "bits_per_weight": PEER_RATE, "drift": False},
}


def spec(name, data):
    window = {"context": peers.CONTEXT}
    calibration = {"tokens": peers.CALIBRATION_TOKENS, "development_contexts": 1, "base_fit": "all"}
    return {
        "schema": "eve.study.v1",
        "study": {"name": name},
        "model": {"id": peers.MODEL},
        "data": {
            "calibration": {"path": str(data / "train-head.parquet"), **window, **calibration},
            "fresh": {"path": str(data / "test.parquet"), "tokens": peers.TEST_TOKENS, **window},
        },
        "target": {"blocks": "all"},
        "bases": [{"id": name, **BASES[name]}],
    }


def fit(name, data, path):
    """The study's steps up to its envelope, timed from a loaded model as the peers are."""
    store = Store(path.parent / "store")
    study = resolution.resolve(SpecDocument(spec(name, data), None, Path.cwd()), with_fresh=False)
    windows = stages.store_windows(store, study)
    graph = steps.StudyGraph(study.protocol, study.pinned, study.spec.execution, windows, replication="")
    (step,) = graph.envelopes.values()
    workspace = Workspace(store, study.pinned)
    workspace.model(step.mode, step.placement)
    with closing(Progress(True)) as progress:
        wall, cpu = time.perf_counter(), time.process_time()
        executor = Executor(workspace, study.protocol.seed, progress)
        envelope = executor.load(step, stored.Envelope)
        path.write_bytes(store.read_bytes(envelope.data))
        return {
            "name": f"Eve {name}",
            "wall_seconds": time.perf_counter() - wall,
            "cpu_seconds": time.process_time() - cpu,
            "steps_reused": sum(it.reused for it in executor.trace().steps),
            "bits_per_weight": 8 * envelope.size / study.protocol.target_weights,
            "bytes": envelope.size,
        }


if __name__ == "__main__":
    peers.contest(__doc__, BASES, fit, lambda path: eve_runner.load_model(path, peers.MODEL))
