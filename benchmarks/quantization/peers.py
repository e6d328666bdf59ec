"""Quantize every block of SmolLM2-135M with another tool, and score the result with plain transformers.

Run it with the Python of an environment that has the tool; it does not import Eve:

    python peers.py llm-compressor --data path/to/wikitext-2-raw --out results
"""

import argparse
import json
import time
from importlib.metadata import version
from pathlib import Path

import torch
from pyarrow.parquet import read_table
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M"
CONTEXT, CALIBRATION_TOKENS, TEST_TOKENS = 512, 32768, 16384
BITS, GROUP = 3, 64


def contexts(tokenizer, path, count):
    text = "\n\n".join(read_table(path)["text"].to_pylist())
    return torch.tensor(tokenizer(text, add_special_tokens=False)["input_ids"][:count]).view(-1, CONTEXT)


def projections(model):
    return [module for module in model.model.layers.modules() if isinstance(module, torch.nn.Linear)]


def llm_compressor():
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import GPTQModifier

    def fit(model, tokenizer, calibration):
        weights = {"num_bits": BITS, "type": "int", "symmetric": False, "strategy": "group", "group_size": GROUP}
        recipe = GPTQModifier(config_groups={"all": {"targets": ["Linear"], "weights": weights}}, ignore=["lm_head"])
        rows = {"input_ids": calibration.tolist(), "attention_mask": torch.ones_like(calibration).tolist()}
        oneshot(
            model=model,
            processor=tokenizer,
            dataset=Dataset.from_dict(rows),
            recipe=recipe,
            max_seq_length=CONTEXT,
            num_calibration_samples=len(calibration),
        )
        return [module.weight.detach() for module in projections(model)]

    return fit, "llmcompressor", BITS + (16 + BITS) / GROUP  # a 16-bit scale and a packed zero point for each group


def hqq():
    from hqq.core.quantize import Quantizer

    def fit(model, tokenizer, calibration):
        weights = []
        for module in projections(model):
            codes, meta = Quantizer.quantize(
                module.weight.detach(), nbits=BITS, group_size=GROUP, axis=1, bitpack=False, device="cpu"
            )
            zero, scale = meta["zero"].half().float(), meta["scale"].half().float()
            weights.append(((codes - zero) * scale).view(module.weight.shape))
        return weights

    return fit, "hqq", BITS + 32 / GROUP  # a 16-bit scale and a 16-bit zero point for each group


TOOLS = {"llm-compressor": llm_compressor, "hqq": hqq}


def load():
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()


@torch.no_grad()
def holding(path):
    model = load()
    for module, weight in zip(projections(model), torch.load(path), strict=True):
        module.weight.copy_(weight)
    return model


@torch.no_grad()
def score(student, data, out):
    teacher, losses, kept = load(), [], out / "teacher.pt"
    test = contexts(AutoTokenizer.from_pretrained(MODEL), data / "test.parquet", TEST_TOKENS)
    if not kept.exists():
        torch.save([teacher.model(ids[None]).last_hidden_state[0] for ids in test], kept)
    for ids, hidden in zip(test, torch.load(kept), strict=True):
        p, q = teacher.lm_head(hidden).log_softmax(-1), student(ids[None]).logits[0].log_softmax(-1)
        nll = [torch.nn.functional.nll_loss(it[:-1], ids[1:]) for it in (p, q)]
        losses.append([*nll, (p.exp() * (p - q)).sum(-1).mean()])
    return dict(zip(("teacher_nll", "nll", "kl"), torch.tensor(losses).mean(0).tolist(), strict=True))


def fit_peer(tool, data, path):
    fit, distribution, rate = TOOLS[tool]()
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), load()
    calibration = contexts(tokenizer, data / "train-head.parquet", CALIBRATION_TOKENS)
    wall, cpu = time.perf_counter(), time.process_time()
    weights = fit(model, tokenizer, calibration)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    torch.save(weights, path)
    return {
        "name": f"{tool} {version(distribution)}",
        "wall_seconds": wall,
        "cpu_seconds": cpu,
        "bits_per_weight": rate,
        "levels_in_a_group": len(weights[0][0, :GROUP].unique()),
    }


def contest(description, contenders, fit, restore):
    """The command line of both scripts. What an earlier call left under --out is neither fitted nor scored again.

    `fit(name, data, path)` saves a model and gives its figures, and `restore(path)` loads it.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("contenders", nargs="+", choices=contenders)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--no-score", action="store_true", help="Only fit.")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.contenders:
        fitted, result = arguments.out / f"{name}.fitted", arguments.out / f"{name}.json"
        if not result.exists():
            result.write_text(json.dumps(fit(name, arguments.data.absolute(), fitted), indent=2))
        figures = json.loads(result.read_text())
        if "kl" not in figures and not arguments.no_score:
            figures |= score(restore(fitted), arguments.data, arguments.out)
            result.write_text(json.dumps(figures, indent=2))
        print(figures)


if __name__ == "__main__":
    contest(__doc__, TOOLS, fit_peer, holding)
