"""One single-threaded Dask worker against two, on a study and on a patching sweep.

Usage: python benchmarks/workers.py

Each cluster first runs a small spec on other data, so that its workers have their libraries and their model loaded.
"""

import tempfile
import time
from pathlib import Path

from distributed import LocalCluster

import eve_runner

TARGET = 1.7
MODEL = {"id": "EleutherAI/pythia-70m"}
CORPUS = Path("../shared/data/wikitext-2-raw").absolute()
NAMES = ["Mary", "John", "Anna", "Tom", "Paul", "Lisa", "Mark", "Kate", "Alex"]


def study(tokens: int) -> dict[str, object]:
    return {
        "schema": "eve.study.v1",
        "study": {"name": f"tokens-{tokens}"},
        "model": MODEL,
        "data": {
            "calibration": {"path": str(CORPUS / "train-head.parquet"), "tokens": tokens, "development_contexts": 1},
            "fresh": {"path": str(CORPUS / "test.parquet"), "tokens": tokens},
        },
        "target": {"blocks": [0]},
        "bases": [{"id": "binary", "family": "binary"}, {"id": "scalar", "family": "scalar"}],
        "repairs": [{"id": f"rank{rank}", "family": "low-rank", "rank": rank, "epochs": 2} for rank in (2, 8)],
        "execution": {"threads": 1},
    }


def sweep(chosen: slice) -> dict[str, object]:
    couples = [(one, other) for one in NAMES for other in NAMES if one != other][chosen]
    texts = {
        f"{a}.{b}.{c}": f"When {a} and {b} went to the shop, {c} gave a drink to" for a, b in couples for c in (a, b)
    }
    pairs = [
        {"clean": f"{a}.{b}.{b}", "corrupted": f"{a}.{b}.{a}", "target": f" {a}", "foil": f" {b}"} for a, b in couples
    ]
    return {
        "schema": "eve.experiment.v1",
        "experiment": {"name": "workers"},
        "model": MODEL,
        "inputs": [{"id": id, "text": text} for id, text in texts.items()],
        "patching": {"pairs": pairs, "sites": ["residual-pre-attention", "mlp-output", "attention-output"]},
        "execution": {"threads": 1},
    }


def main(folder: Path) -> None:
    for name, warm, spec in (("sweep", sweep(slice(48, 72)), sweep(slice(48))), ("study", study(256), study(1024))):
        seconds, results = {}, set()
        for count in (1, 2):
            local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
            with LocalCluster(n_workers=count, threads_per_worker=1, **local) as cluster:
                store, address = folder / f"{name}-{count}", cluster.scheduler_address
                eve_runner.run(warm, store=store, cluster=address)
                started = time.perf_counter()
                run = eve_runner.run(spec, store=store, cluster=address)
                seconds[count] = time.perf_counter() - started
                results.add(run.result)
        times = f"{seconds[1]:.1f} s on one worker, {seconds[2]:.1f} s on two"
        print(f"{name}: {times}: {seconds[1] / seconds[2]:.2f}x (target {TARGET}x); {len(results)} result id")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
