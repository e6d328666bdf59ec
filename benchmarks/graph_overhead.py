"""The graph's own cost for each step, with steps that compute nothing.

Usage: python benchmarks/graph_overhead.py [STEPS]
"""

import sys
import tempfile
import time
from pathlib import Path

import msgspec

from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.step import Job, Step
from eve_runner.graph.workspace import Workspace
from eve_runner.inputs.model import pin_model
from eve_runner.spec.tables import ModelTable
from eve_store import Record, Store

TARGET_MS = 2.0


class Number(msgspec.Struct):
    value: int


class Echo(Record, tag="benchmark.echo.v1", frozen=True):
    value: int


def echo(job: Job, number: Number) -> Echo:
    return Echo(number.value)


def main(count: int) -> None:
    import torch  # noqa: F401 (a real run has it loaded, and each step then holds its settings)

    pinned = pin_model(ModelTable(id="distilbert/distilgpt2"), Path())
    steps: list[Step] = []
    for number in range(count):
        inputs = {"parent": steps[number // 2]} if number else {}
        steps.append(Step(f"echo/{number}", "__main__:echo", Number(number), inputs, seeded=True))
    with tempfile.TemporaryDirectory(dir=".") as folder:
        for state in ("computed", "reused"):
            store, started = Store(folder), time.perf_counter()
            with store.hold():
                executor = Executor(Workspace(store, pinned), 0, Progress(shown=False))
                executor.expect(steps)
                executor.outputs(steps)
                with store.transaction() as tx:
                    tx.create_ref(state, tx.put_record(executor.trace()))
            milliseconds = 1000 * (time.perf_counter() - started) / count
            print(f"{count:,} steps {state}: {milliseconds:.2f} ms a step (target: under {TARGET_MS})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
