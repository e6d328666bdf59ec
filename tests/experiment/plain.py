"""What plain transformers gives, through plain hooks and its own table of modules: the reference for Eve's engine."""

from functools import cache

import numpy as np
import torch
from transformers import AutoModelForCausalLM

# The blocks; then, within one, the attention's projection, what joins the stream twice, and the MLP's first product.
LLAMA = ("model.layers", "self_attn.o_proj", "self_attn", "mlp", "mlp.gate_proj")
NORMED = (*LLAMA[:2], "post_attention_layernorm", "post_feedforward_layernorm", "mlp.gate_proj")
MODULES = {
    "gpt2": ("transformer.h", "attn.c_proj", "attn", "mlp", "mlp.c_fc"),
    "opt": ("model.decoder.layers", "self_attn.out_proj", "self_attn", "fc2", "fc1"),
    "gpt_neox": ("gpt_neox.layers", "attention.dense", "attention", "mlp", "mlp.dense_h_to_4h"),
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "phi3"], LLAMA),
    **dict.fromkeys(["olmo2", "gemma2", "gemma3_text"], NORMED),
}


@cache
def load(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if model.config.model_type == "gemma2":
        model.set_attn_implementation("eager")  # the default leaves out the cap on its scores
    return model


def _place(model, site, layer):
    """A module, and whether the site is its input."""
    if site == "final-norm-output":
        return model.get_output_embeddings(), True
    blocks, projection, attention, mlp, first = MODULES[model.config.model_type]
    path, before = {
        "residual-pre-attention": ("", True),
        "attention-heads": (projection, True),
        "attention-output": (attention, False),
        "mlp-pre-activation": (first, False),
        "mlp-output": (mlp, False),
        "residual-post-mlp": ("", False),
    }[site]
    return model.get_submodule(blocks)[layer].get_submodule(path), before


@torch.no_grad()
def forward(model, ids, read=(), edits=None):
    """The logits [positions, vocabulary], and the rows at each (site, layer) of `read` before any edit there.

    `edits` maps a (site, layer) to a function that changes its rows in place.
    """
    edits, seen, handles = edits or {}, {}, []

    def visit(key, tensor):
        rows = tensor.reshape(len(ids), -1).clone()
        seen[key] = rows.clone()
        if key in edits:
            edits[key](rows)
        return rows.view(tensor.shape)

    def after(key, output):
        return (visit(key, output[0]), *output[1:]) if isinstance(output, tuple) else visit(key, output)

    for key in {*read, *edits} - {("logits", 0)}:
        module, before = _place(model, *key)
        if before:
            handles.append(module.register_forward_pre_hook(lambda _, it, key=key: (visit(key, it[0]), *it[1:])))
        else:
            handles.append(module.register_forward_hook(lambda _, __, output, key=key: after(key, output)))
    try:
        return visit(("logits", 0), model(torch.tensor([ids]), use_cache=False).logits)[0], seen
    finally:
        for handle in handles:
            handle.remove()


def assert_close(actual, expected, tolerance=1e-4):
    """To `tolerance` of the tensor's scale."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()
