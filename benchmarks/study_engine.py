"""Scoring and fitting against the plain transformers and autograd loop, and against the machine's best product.

Usage: python benchmarks/study_engine.py [--model ID] [--contexts N] [--rounds N]

Both sides get the same tokens, candidate, batches and optimizer. They take turns, and the best round of each counts.
Eve's side is a whole step: reading the store, decoding and installing the envelope, and writing the result.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from torch.nn import functional
from transformers import AutoModelForCausalLM

from eve_runner.engine.kernels.packed_linear import PackedLinear
from eve_runner.graph.executor import Executor
from eve_runner.graph.progress import Progress
from eve_runner.graph.step import Step
from eve_runner.graph.workspace import Workspace
from eve_runner.spec.reading import SpecDocument
from eve_runner.study.export.candidate import dense_model
from eve_runner.study.records import stored
from eve_runner.study.records.candidates import replacements
from eve_runner.study.run import stages
from eve_runner.study.steps.graph import StudyGraph
from eve_runner.study.steps.resolution import resolve
from eve_store import Store

TARGETS = {"scoring": 2.2, "share": 0.75, "fitting": 3.0, "agreement": 1e-5}
CONTEXT, BATCH = 128, 4


def spec(model: str, corpus: Path, contexts: int) -> dict[str, object]:
    window = {"path": str(corpus), "tokens": contexts * CONTEXT}
    return {
        "schema": "eve.study.v1",
        "study": {"name": "engine"},
        "model": {"id": model},
        "data": {
            "calibration": window | {"development_contexts": BATCH},
            "fresh": window | {"start": 50_000, "tokens": 8 * CONTEXT},
        },
        "target": {"blocks": [0]},
        "bases": [{"id": "base", "family": "scalar"}],
        "repairs": [{"id": "repair", "family": "low-rank", "epochs": 1, "batch_contexts": BATCH}],
    }


def category_kl(logits, ids, targets):
    log_q = logits.log_softmax(-1)
    tail = log_q.scatter(-1, ids, -torch.inf).logsumexp(-1, keepdim=True)
    return (targets.exp() * (targets - torch.cat([log_q.gather(-1, ids), tail], -1))).sum(-1).mean()


def plain_score(model, tokens, ids, targets) -> float:
    with torch.no_grad():
        batches = zip(*(it.split(BATCH) for it in (tokens, ids, targets)), strict=True)
        return fmean(category_kl(model(batch, use_cache=False).logits, *rest).item() for batch, *rest in batches)


def plain_fit(model, module, shape, tokens, ids, targets) -> None:
    left, right, bias = torch.zeros(shape[0], 3), torch.randn(3, shape[1]) / 100, torch.zeros(shape[0])
    optimizer = torch.optim.Adam([it.requires_grad_() for it in (left, right, bias)], 1e-3)
    with module.register_forward_hook(lambda _, inputs, outputs: outputs + inputs[0] @ right.T @ left.T + bias):
        for batch, *rest in zip(*(it.split(BATCH) for it in (tokens, ids, targets)), strict=True):
            category_kl(model(batch, use_cache=False).logits, *rest).backward()
            optimizer.step()
            optimizer.zero_grad()


def best_product() -> float:
    """FLOP/s in FP32, of the faster of the stock product and the prepacked one."""
    inputs, weight = torch.randn(1024, 768), torch.randn(3072, 768)
    packed = PackedLinear(weight)
    times = race({"stock": lambda: functional.linear(inputs, weight), "packed": lambda: packed.forward(inputs)}, 20)
    return 2 * 1024 * weight.numel() / min(times.values())


def race(contenders: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            started = time.perf_counter()
            contender()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def main(model: str, corpus: Path, contexts: int, rounds: int, folder: Path) -> None:
    store, study = Store(folder / "store"), resolve(SpecDocument(spec(model, corpus, contexts), None, Path.cwd()))
    protocol, windows = study.protocol, stages.store_windows(store, study)
    graph = StudyGraph(protocol, study.pinned, study.spec.execution, windows, "engine")
    workspace = Workspace(store, study.pinned)
    prepared = Executor(workspace, 0, Progress(shown=False))

    def afresh(step: Step, **changes: object) -> Callable[[], object]:
        inputs = {role: prepared.output(it) if isinstance(it, Step) else it for role, it in step.inputs.items()}
        step = replace(step, inputs=inputs, **changes)
        return lambda: Executor(workspace, 0, Progress(shown=False), memoize=False).output(step)

    score, fit = afresh(graph.score("base")), afresh(graph.checkpoints["base+repair@1"])
    decoded = replacements(store, prepared.output(graph.envelopes["base"]))
    dense_model(study.pinned, decoded).save_pretrained(folder / "model")
    plain = AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32).requires_grad_(False)
    architecture, sizes = study.pinned.architecture, protocol.model.dimensions
    down = plain.get_submodule(f"{architecture.blocks}.0.{architecture.linear('down').path}")
    teacher = prepared.load(graph.targets, stored.Targets)
    tokens = store.read_tensor(store.load(windows["calibration"], stored.Window).tokens)
    data = (tokens, store.read_tensor(teacher.ids), store.read_tensor(teacher.categories).log_softmax(-1))
    train = [it[:-BATCH] for it in data]

    times = race(
        {
            "plain scoring": lambda: plain_score(plain, *data),
            "Eve scoring": score,
            "plain fitting": lambda: plain_fit(plain, down, sizes.shape("down"), *train),
            "Eve fitting": fit,
        },
        rounds,
    )
    rates = {name: (tokens if "scoring" in name else train[0]).numel() / seconds for name, seconds in times.items()}
    peak, cost = best_product(), 2 * (sizes.layers * protocol.target_weights + sizes.vocabulary * sizes.width)
    print(f"{model}, {torch.get_num_threads()} threads; best product {peak / 1e9:.0f} GFLOP/s")
    for work, passes in (("scoring", 1), ("fitting", 2)):
        ours, theirs, limit = rates[f"Eve {work}"], rates[f"plain {work}"], peak / cost / passes
        print(f"{work}: plain {theirs:.0f}, Eve {ours:.0f} tokens/s: {ours / theirs:.2f}x (target {TARGETS[work]}x)")
        print(f"  the FP32 limit is {limit:.0f} tokens/s, {limit / theirs:.2f}x; Eve is at {ours / limit:.0%} of it")
    gradients = graph.checkpoints["base+repair@1"].parameters.gradients
    print(f"  scoring's target is {TARGETS['share']:.0%}; gradients in {gradients}")

    means = {}
    for mode in ("planned-fused", "reference"):
        other = StudyGraph(protocol, study.pinned, type(study.spec.execution)(mode=mode), windows, "engine")
        other.envelopes["base"] = prepared.output(graph.envelopes["base"])
        executor = Executor(workspace, 0, Progress(shown=False))
        losses = executor.load(other.evaluation(protocol.fresh[0], "base"), stored.Losses)
        means[mode] = fmean(losses.nll), fmean(losses.kl)
    gaps = [f"{abs(tuned - stock):.1e}" for tuned, stock in zip(*means.values(), strict=True)]
    print(f"tuned against reference, in mean NLL and KL: {', '.join(gaps)} (target {TARGETS['agreement']})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--corpus", type=Path, default=Path("../shared/data/wikitext-2-raw/train-head.parquet"))
    parser.add_argument("--contexts", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=2)
    with tempfile.TemporaryDirectory() as temporary:
        main(**vars(parser.parse_args()), folder=Path(temporary))
