"""Eve's experiments against their peers, with the targets.

    python benchmarks/experiments.py patching --lens LENS_ENV/bin/python --nnsight NNSIGHT_ENV/bin/python

Each peer has an environment of its own (`pip install transformer-lens`, `pip install nnsight`). One that is not given
is left out. Times are the best of a few rounds, without loading the model, and Eve's include saving the run.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

GPT2, SMOLLM2, PYTHIA = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-70m"
STORY = "When Mary and John went to the store, John gave a drink to"
CORRUPTED = {
    "every token differs": "After Tom or Anna drove from a park; Tom handed one ball towards",
    "the first token and two names differ": "After Tom and Anna went to the store, John gave a drink to",
}
WORDS = "the of and to in is that for it as was with be by on not he this are or his from at which but have an had they"
ENVIRONMENT = {key: value for key, value in os.environ.items() if key not in ("PYTHONDONTWRITEBYTECODE", "EVE_STORE")}


def random_texts(rng, lengths):
    """Random words, one token each, so that hardly any prefix is shared."""
    return [" ".join([str(at % 500), *rng.choices(WORDS.split(), k=length - 1)]) for at, length in enumerate(lengths)]


def prompts(count):
    """Lengths are log-normal, from 3 to 64."""
    rng = random.Random(0)
    lengths = (min(64, max(3, round(rng.lognormvariate(2.4, 0.6)))) for _ in range(count))
    return random_texts(rng, lengths)


def passages(count, longest):
    """Long prompts of nearly one length, so that a peer's batch has little padding."""
    rng = random.Random(1)
    lengths = (rng.randint(longest * 9 // 10, longest) for _ in range(count))
    return random_texts(rng, lengths)


def measure(name, task, python=sys.executable):
    with tempfile.TemporaryDirectory() as folder:
        task_file, numbers = Path(folder, "task.json"), Path(folder, "numbers.npy")
        task_file.write_text(json.dumps({"model": GPT2, "rounds": 4, **task}))
        command = [python, Path(__file__).with_name("experiment_tools.py"), name, task_file, numbers]
        done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1]) | {"numbers": np.load(numbers)}


def race(kind, task, peers, target):
    ours = measure(f"{kind}_eve", task)
    print(f"  {'eve':<10}{ours['seconds']:7.2f} s  {ours['peak'] / 1e9:.2f} GB", flush=True)
    ratios = []
    for name, python in peers.items():
        if python:
            theirs = measure(f"{kind}_{name}", task, python)
            gap = np.abs(theirs["numbers"] - ours["numbers"]).max() / np.abs(ours["numbers"]).max()
            ratios.append(theirs["seconds"] / ours["seconds"])
            figures = f"{theirs['seconds']:7.2f} s  {theirs['peak'] / 1e9:.2f} GB  {ratios[-1]:.2f}x Eve's time"
            print(f"  {name:<10}{figures}, numbers within {gap:.0e} of their scale", flush=True)
    print(f"  {min(ratios):.2f}x the fastest peer; the target of {target}x is {verdict(min(ratios) >= target)}")


def verdict(met):
    return "met" if met else "MISSED"


def patching(peers):
    for label, text in CORRUPTED.items():
        print(f"12 layers x 14 positions on GPT-2, where {label}")
        race("patching", {"texts": [STORY, text], "answers": [" Mary", " John"]}, {"hooks": sys.executable, **peers}, 6)
        peers = {}  # their time does not depend on the prompts


def capture(peers):
    print("the last token at every layer of GPT-2, for 1,000 prompts")
    task = {"texts": prompts(1000), "storage": "selected-rows"}
    race("capture", task, {"hooks": sys.executable, **peers}, 2)


def memory(_):
    for count in (250, 1000):
        found = measure("capture_eve", {"texts": prompts(count), "storage": "full-tensor", "rounds": 1})
        print(f"every token at every layer of GPT-2, {count:,} prompts: peak {found['peak'] / 1e9:.3f} GB")


def generation(_):
    cases = [(GPT2, [STORY], 64), (SMOLLM2, [STORY], 32), (GPT2, prompts(16), 16)]
    cases += [(GPT2, passages(24, 200), 32), (SMOLLM2, passages(24, 200), 32), (PYTHIA, passages(2, 1500), 128)]
    for model, texts, tokens in cases:
        words = max(len(text.split()) for text in texts)
        print(f"{tokens} greedy tokens for {len(texts)} prompt(s) of up to {words} words on {model}")
        task = {"model": model, "texts": texts, "tokens": tokens, "rounds": 2}
        race("generation", task, {"generate": sys.executable}, 1.5)


def overhead(_):
    """Time from rounds that alternate in one process, since two processes differ by more than the target."""
    from eve_runner import Session

    texts = prompts(32)
    peaks = [
        measure("capture_eve", {"texts": texts, "storage": it, "rounds": 1})["peak"] for it in (None, "selected-rows")
    ]
    rows = {"id": "c", "site": "residual-post-mlp", "tokens": {"kind": "prompt-final"}}
    with tempfile.TemporaryDirectory() as folder, Session(GPT2, store=folder, memoize=False) as session:

        def timed(captures, number):
            # Other prompts each round, so that every capture is really written.
            inputs = {f"p{at}": f"{number} {text}" for at, text in enumerate(texts)}
            started = time.perf_counter()
            session.run(inputs=inputs, captures=captures).save()
            return time.perf_counter() - started

        timed([rows], 99)
        ratios = [timed([rows], number) / timed([], number) for number in range(12)]
    for name, ratio in (("time", statistics.median(ratios)), ("peak memory", peaks[1] / peaks[0])):
        print(f"a row at every layer of 32 prompts adds {ratio - 1:.1%} to {name}; 3% is {verdict(ratio <= 1.03)}")


def commands(_):
    with tempfile.TemporaryDirectory() as folder:

        def eve(*arguments):
            started = time.perf_counter()
            command = [Path(sys.executable).with_name("eve"), *arguments]
            subprocess.run(
                command, cwd=folder, env=ENVIRONMENT | {"EVE_STORE": f"{folder}/store"}, capture_output=True, check=True
            )
            return time.perf_counter() - started

        for name in ("capture", "intervene", "patching"):
            eve("example", name)
            print(f"eve run {name}.toml: {eve('run', f'{name}.toml'):.1f} s")
        for line in ("validate intervene.toml", "inspect intervene", "inspect patching", "compare capture intervene"):
            seconds = statistics.median(eve(*line.split()) for _ in range(7))
            print(f"eve {line}: {seconds:.2f} s; 0.4 s is {verdict(seconds < 0.4)}")


if __name__ == "__main__":
    tasks = {it.__name__: it for it in (patching, capture, memory, generation, overhead, commands)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=tasks)
    parser.add_argument("--lens", help="a Python that has TransformerLens")
    parser.add_argument("--nnsight", help="a Python that has nnsight")
    options = parser.parse_args()
    for name in options.tasks:
        tasks[name]({"nnsight": options.nnsight, "lens": options.lens})
