"""The default audit's CPU time beside its run's: the full GPT-2 protocol, and a sweep of GPT-2's 144 heads on 40 pairs.

Usage: python benchmarks/audits/cost.py sweep
       python benchmarks/audits/cost.py study [--store STORE --run-seconds SECONDS]

The study takes half an hour, unless a store holds it already. Both of its sides are whole commands, children included.
The sweep's sides are taken after loading: in one process that has imported everything, less the time spent on hashing,
reading and packing the model's weights and on reading its tokenizer.
"""

import argparse
import random
import resource
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median
from unittest.mock import patch

import tomli_w

import eve_runner

TARGET = 0.05
CORPUS = Path("../shared/data/wikitext-2-raw").absolute()
NAMES = ["Mary", "John", "Anna", "Tom", "Paul", "Lisa", "Mark", "Kate", "Alex"]
SEEDS = range(3)


def command_seconds(*arguments: object) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    command = [sys.executable, "-m", "eve_runner.cli", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return used() - before


def study(folder: Path, store: Path | None, run_seconds: float | None) -> None:
    if store is None:
        table = tomllib.loads(eve_runner.write_example("gpt2", folder / "gpt2.toml").read_text())
        for window, name in (("calibration", "train-head"), ("fresh", "test")):
            kept = table["data"][window].items()
            table["data"][window] = {
                key: it for key, it in kept if key not in ("dataset", "config", "split", "revision")
            }
            table["data"][window]["path"] = str(CORPUS / f"{name}.parquet")
        (folder / "gpt2.toml").write_text(tomli_w.dumps(table | {"execution": {"threads": 1}}))
        run_seconds = command_seconds("run", folder / "gpt2.toml", "--store", store := folder / "store")
    audits = [command_seconds("audit", "runs/gpt2-block0/original", "--store", store, "--seed", it) for it in SEEDS]
    show("the full protocol", run_seconds, audits)


def head_sweep(position: str) -> dict[str, object]:
    couples = random.Random(0).sample([(one, other) for one in NAMES for other in NAMES if one != other], 40)
    inputs, pairs = [], []
    for at, (one, other) in enumerate(couples):
        for id, giver in ((f"clean{at}", other), (f"corrupted{at}", one)):
            inputs.append({"id": id, "text": f"When {one} and {other} went to the store, {giver} gave a drink to"})
        pairs.append({"clean": f"clean{at}", "corrupted": f"corrupted{at}", "target": f" {one}", "foil": f" {other}"})
    return {
        "schema": "eve.experiment.v1",
        "experiment": {"name": "heads"},
        "model": {"id": "openai-community/gpt2"},
        "execution": {"threads": 1},
        "inputs": inputs,
        "patching": {"pairs": pairs, "sites": ["attention-heads"], "positions": [position]},
    }


def after_loading(work) -> tuple[float, object]:
    from eve_runner.engine.kernels.packed_linear import PackedLinear
    from eve_runner.engine.model import Model
    from eve_runner.experiment.resolve.prompts import PinnedSubject
    from eve_runner.runs import recovery

    loading = 0.0

    def timed(load):
        def call(*arguments):
            nonlocal loading
            started, result = time.process_time(), load(*arguments)
            loading += time.process_time() - started
            return result

        return call

    packed = cached_property(timed(PackedLinear._packed.func))
    packed.__set_name__(PackedLinear, "_packed")
    with ExitStack() as stack:
        stack.enter_context(patch.object(PackedLinear, "_packed", packed))
        stack.enter_context(patch.object(recovery, "recover_inputs", timed(recovery.recover_inputs)))
        for kind in (Model, PinnedSubject):
            stack.enter_context(patch.object(kind, "__init__", timed(kind.__init__)))
        started, result = time.process_time(), work()
        return time.process_time() - started - loading, result


def sweep(folder: Path) -> None:
    small = head_sweep("end")
    small["patching"]["pairs"] = small["patching"]["pairs"][:1]
    eve_runner.audit(eve_runner.run(small, store=folder / "imports").ref, store=folder / "imports")
    for position in ("every", "end"):
        store = folder / position
        seconds, run = after_loading(lambda: eve_runner.run(head_sweep(position), store=store))  # noqa: B023
        audits = [after_loading(lambda: eve_runner.audit(run.ref, store=store, seed=it)) for it in SEEDS]  # noqa: B023
        assert all(report.passed and not report.whole for _, report in audits)
        show(f"144 heads x 40 pairs, at the position {position!r}", seconds, [it for it, _ in audits])


def show(name: str, run: float, audits: list[float]) -> None:
    each = ", ".join(f"{it:.2f}" for it in audits)
    print(
        f"{name}: run {run:.1f} s; audits {each} s; median {median(audits) / run:.1%} (target {TARGET:.0%})", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("case", choices=["study", "sweep"])
    parser.add_argument("--store", type=Path)
    parser.add_argument("--run-seconds", type=float)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        sweep(Path(name)) if options.case == "sweep" else study(Path(name), options.store, options.run_seconds)
