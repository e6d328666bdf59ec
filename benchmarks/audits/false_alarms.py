"""Honest runs, made in one numeric environment and checked in another. None may fail its audit or its reproduction.

Usage: python benchmarks/audits/false_alarms.py [--tries 20] [--only NAME] [--demo]

It needs a processor with AVX-512 and BF16, which the other side is capped below. Each try has its own random model,
text and seeds, and makes a study, an experiment with a sweep, and a patching sweep.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
# The author's variables and `[execution]`, then the reader's variables and changes. Odd tries swap the variables.
CHANGES = {
    "instructions": ({}, {"threads": 1}, AVX2, {}),  # which also changes a fit's gradients from BF16 to FP32
    "threads": ({}, {"threads": 3}, {}, {"threads": 2}),  # an audit takes no more threads than there are cores
    "bfloat16": ({}, {"threads": 1, "dtype": "bfloat16"}, AVX2, {}),
}
ARCHITECTURES = ["gpt2", "llama", "gpt_neox", "opt", "qwen3"]
END = {"kind": "prompt-final"}


def specs(folder: Path, seed: int, execution: dict) -> list[dict]:
    import studies
    import tiny

    model = tiny.save_model(folder / "model", ARCHITECTURES[seed % len(ARCHITECTURES)], seed=seed)
    study = studies.spec(model, folder, {"study.seed": seed, "execution": execution, "target.blocks": [seed % 2]})
    for offset, name in enumerate(("train.txt", "test.txt")):
        (folder / name).write_text(tiny.words(2 * seed + offset))
    study["bases"].append({"id": "entropy", "family": "entropy", "bits_per_weight": 5.0})
    study["repairs"] = [{"id": "rank", "family": "low-rank", "rank": 2, "bases": ["binary"], "epochs": 2}]
    if seed % 4 < 2:
        study["data"]["fresh"] = {"sampled": True, "tokens": 256, "context": 32}
    if "dtype" in execution:
        study["tolerances"] = {"audit": 0.05}  # for the run's own audit; the reader does not take it over

    rng = random.Random(seed)
    inputs = [{"id": id, "text": tiny.words(rng.random(), 8)[:20]} for id in "abcd"]
    common = {"schema": "eve.experiment.v1", "model": study["model"], "execution": execution, "inputs": inputs}
    kept = {"rows": {}, "halves": {"dtype": "f16"}, "summary": {"storage": "summary-only"}}
    steer = {"kind": "scale", "factor": 1.0}
    sweep = common | {
        "experiment": {"name": "sweep", "seed": seed + 1},
        "generation": {"max_new_tokens": 12, "temperature": 0.8 * (seed % 3 == 0)},
        "captures": [{"id": id, "site": "residual-post-mlp", "tokens": END, **more} for id, more in kept.items()],
        "interventions": [{"id": "steer", "site": "mlp-output", "layers": [0], "tokens": END, "operation": steer}],
        "sweep": {
            "alphas": [0.5, 2.0],
            "effect": {"targets": [{"input": it, "target": "e", "foil": "t"} for it in "abcd"]},
        },
        "lens": {"targets": ["e"]},
    }
    pairs = [{"clean": clean, "corrupted": other, "target": "e", "foil": "t"} for clean, other in ("ab", "cd")]
    patching = {"pairs": pairs, "sites": ["residual-pre-attention", "attention-heads"], "positions": [3, "end"]}
    return [study, sweep, common | {"experiment": {"name": "patching"}, "patching": patching}]


def author(folder: Path, seeds: list[int], execution: dict, demo: bool) -> None:
    import tomllib

    import eve_runner

    for seed in seeds:
        (place := folder / str(seed)).mkdir()
        if demo:
            table = tomllib.loads(eve_runner.write_example("demo", place / "demo.toml").read_text())
            table |= {"execution": execution} | ({"tolerances": {"audit": 0.05}} if "dtype" in execution else {})
        tables = [table] if demo else specs(place, seed, execution)
        (place / "refs").write_text(" ".join(eve_runner.run(it, store=place / "store").ref for it in tables))


def reader(folder: Path, seeds: list[int], execution: dict, demo: bool) -> None:
    import eve_runner
    from eve_runner.runs.audit.findings import failures, worst

    for seed in seeds:
        store = folder / str(seed) / "store"
        for ref in (folder / str(seed) / "refs").read_text().split():
            audit = eve_runner.audit(ref, store=store, seed=seed, whole=not demo)
            again = eve_runner.reproduce(ref, store=store, execution=execution)
            line = {"seed": seed, "run": ref.split("/")[1], "passed": audit.passed and again.reproduced}
            line |= {"audit": failures(audit.findings) or worst(audit.findings).text(), "verdict": again.verdict}
            line |= {
                "reproduce": again.reasons
                if not again.reproduced
                else [again.figure, again.largest_gap, again.tolerance]
            }
            print(json.dumps(line), flush=True)


def side(role: str, variables: dict, *given: object) -> list[dict]:
    command = [sys.executable, __file__, "--side", json.dumps([role, *given], default=str)]
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True, text=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--only", choices=CHANGES)
    parser.add_argument("--demo", action="store_true", help="one try on the shipped demo, with the default audit")
    parser.add_argument("--side", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        role, folder, *rest = options.side
        {"author": author, "reader": reader}[role](Path(folder), *rest)
        return
    for name in [options.only] if options.only else CHANGES:
        ours, execution, theirs, changes = CHANGES[name]
        lines = []
        with tempfile.TemporaryDirectory() as folder:
            for parity, (first, second) in enumerate([(ours, theirs), (theirs, ours)]):
                if seeds := list(range(parity, 1 if options.demo else options.tries, 2)):
                    side("author", first, folder, seeds, execution, options.demo)
                    lines += side("reader", second, folder, seeds, changes, options.demo)
        print(*map(json.dumps, lines), sep="\n", file=sys.stderr)
        alarms, verdicts = sum(not it["passed"] for it in lines), dict(Counter(it["verdict"] for it in lines))
        print(f"{name}: {alarms} false alarms in {len(lines)} runs (target 0); {verdicts}", flush=True)


if __name__ == "__main__":
    main()
