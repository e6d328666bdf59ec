"""One tool doing one task, in a process and an environment of its own. experiments.py starts it.

Each function loads its model and returns the work to be timed, which returns its numbers. Peers get the quickest
form that their documented calls allow: batches sorted by length, no cache, and logits for one position only.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

BATCH = 32
LONG = 10  # seconds; such a round is run only twice, since the first pays for lazy loading and fresh memory


def load(task):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(task["model"], dtype=torch.float32)


def tokenizer_of(task):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(task["model"])
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def open_session(task):
    from eve_runner import Session

    return Session(task["model"], store=task["folder"] / "store", memoize=False)


def load_lens(task):
    from transformer_lens import TransformerBridge

    return TransformerBridge.boot_transformers(task["model"], device="cpu")


def load_nnsight(task):
    from nnsight import TransformersModel

    return TransformersModel(task["model"], task="text-generation", dispatch=True)


def pair_of(task):
    tokenizer = tokenizer_of(task)
    clean, corrupted = tokenizer(task["texts"], return_tensors="pt").input_ids.split(1)
    target, foil = (tokenizer(text).input_ids[0] for text in task["answers"])
    return clean, corrupted, lambda logits: logits[:, -1, target] - logits[:, -1, foil]


def patching_eve(task):
    session, (target, foil) = open_session(task), task["answers"]
    table = {"clean": "a", "corrupted": "b", "target": target, "foil": foil}

    def work():
        result = session.run(inputs=dict(zip("ab", task["texts"], strict=True)), patching=table)
        result.save()
        return result.findings.patched("residual-pre-attention")[0]

    return work


def patching_hooks(task):
    """Every point in one batch."""
    model, (clean, corrupted, metric) = load(task), pair_of(task)
    blocks, places = model.transformer.h, torch.arange(clean.shape[1])

    def work():
        states = model(clean, output_hidden_states=True, logits_to_keep=1, use_cache=False).hidden_states

        def patch(layer, stream):
            stream[layer * len(places) + places, places] = states[layer][0]

        handles = [
            it.register_forward_pre_hook(lambda _, args, at=at: patch(at, args[0])) for at, it in enumerate(blocks)
        ]
        logits = model(corrupted.repeat(len(blocks) * len(places), 1), logits_to_keep=1, use_cache=False).logits
        for handle in handles:
            handle.remove()
        return metric(logits).view(len(blocks), -1)

    return work


def patching_lens(task):
    from transformer_lens.patching import get_act_patch_resid_pre

    model, (clean, corrupted, metric) = load_lens(task), pair_of(task)
    return lambda: get_act_patch_resid_pre(model, corrupted, model.run_with_cache(clean)[1], lambda it: metric(it)[0])


def patching_nnsight(task):
    """Every point in one batch."""
    model, (clean, corrupted, metric) = load_nnsight(task), pair_of(task)
    blocks, places = list(model.transformer.h), torch.arange(clean.shape[1])

    def work():
        states = []
        with model.trace(clean, logits_to_keep=1, use_cache=False):
            for block in blocks:
                states.append(block.input[0])
        with model.trace(corrupted.repeat(len(blocks) * len(places), 1), logits_to_keep=1, use_cache=False):
            for layer, block in enumerate(blocks):
                block.input[layer * len(places) + places, places] = states[layer]
            logits = model.output.logits.save()
        return metric(logits).view(len(blocks), -1)

    return work


def capture_eve(task):
    session = open_session(task)
    capture = {"id": "c", "site": "residual-post-mlp", "tokens": {"kind": "prompt-final"}, "storage": task["storage"]}

    def work(texts=task["texts"]):
        inputs = {f"p{at}": text for at, text in enumerate(texts)}
        result = session.run(inputs=inputs, captures=[capture] if task["storage"] else [])
        result.save()
        links = [it.tensor for answer in result.findings.answers() for it in answer.output.captures]
        return lambda: [session.store.read_array(link, (slice(None), -1)) for link in links]

    return work


def capturing(task, layers_of):
    """`layers_of(ids, keep)` gives `keep(output)` for every block. Each batch is written to a file of its own."""
    tokenizer = tokenizer_of(task)

    def work(texts=task["texts"]):
        ids = tokenizer(texts).input_ids
        order = sorted(range(len(ids)), key=lambda at: len(ids[at]))
        found = {}
        for start in range(0, len(order), BATCH):
            numbers = order[start : start + BATCH]
            batch = tokenizer.pad({"input_ids": [ids[at] for at in numbers]}, return_tensors="pt")
            last = torch.arange(len(numbers)), batch.attention_mask.sum(1) - 1
            rows = torch.stack(layers_of(batch.input_ids, lambda output, last=last: output[last]), 1)
            save_file({"rows": rows}, task["folder"] / f"{start}.safetensors")
            found |= dict(zip(numbers, rows, strict=True))
        return lambda: [found[at].numpy() for at in range(len(ids))]

    return work


def capture_hooks(task):
    model = load(task).transformer

    def layers_of(ids, keep):
        rows = []
        handles = [block.register_forward_hook(lambda _, __, output: rows.append(keep(output))) for block in model.h]
        model(ids, use_cache=False)
        for handle in handles:
            handle.remove()
        return rows

    return capturing(task, layers_of)


def capture_lens(task):
    model = load_lens(task)
    names = [f"blocks.{layer}.hook_out" for layer in range(model.cfg.n_layers)]

    def layers_of(ids, keep):
        cache = model.run_with_cache(ids, names_filter=names, stop_at_layer=len(names), return_type=None)[1]
        return [keep(cache[name]) for name in names]

    return capturing(task, layers_of)


def capture_nnsight(task):
    model = load_nnsight(task)

    def layers_of(ids, keep):
        rows = []
        with model.trace(ids, use_cache=False) as tracer:
            for block in model.transformer.h:
                rows.append(keep(block.output))
            tracer.stop()
        return rows

    return capturing(task, layers_of)


def generation_eve(task):
    session, inputs = open_session(task), {f"p{at}": text for at, text in enumerate(task["texts"])}

    def work():
        result = session.run(inputs=inputs, generation={"max_new_tokens": task["tokens"]})
        result.save()
        return [answer.output.generated for answer in result.findings.answers()]

    return work


def generation_generate(task):
    model, tokenizer = load(task), tokenizer_of(task)

    def work():
        batch = tokenizer(task["texts"], return_tensors="pt", padding=True, padding_side="left")
        options = {"max_new_tokens": task["tokens"], "do_sample": False, "pad_token_id": tokenizer.pad_token_id}
        return model.generate(**batch, **options)[:, batch.input_ids.shape[1] :]

    return work


def main(name, task_file, numbers_file):
    task = json.loads(Path(task_file).read_text())
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        work = globals()[name](task | {"folder": Path(folder)})
        if name.startswith("capture"):  # one untimed batch, so that lazy loading is not counted
            work([f"{text} once" for text in task["texts"][:BATCH]])
        seconds = []
        while len(seconds) < task["rounds"] and (len(seconds) < 2 or seconds[-1] < LONG):
            started = time.perf_counter()
            numbers = work()
            seconds.append(time.perf_counter() - started)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        np.save(numbers_file, np.asarray(numbers() if callable(numbers) else numbers))
    print(json.dumps({"seconds": min(seconds), "peak": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
