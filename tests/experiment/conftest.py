from functools import cache

import pytest
import tiny
from experiment.specs import REAL, spec

import eve_runner

# Each turns on something that the plain config of its architecture would not exercise.
VARIANTS = {
    "opt-projected": ("opt", {"word_embed_proj_dim": 16, "do_layer_norm_before": False}),
    "neox-sequential": ("gpt_neox", {"use_parallel_residual": False}),
    "mistral": ("mistral", {"sliding_window": 20}),
    "gemma2": ("gemma2", {"sliding_window": 9, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}),
    "gemma3_text": (
        "gemma3_text",
        {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    ),
}


@pytest.fixture(scope="session")
def source(tiny_model, tmp_path_factory):
    """`source(name)` is the Hub id of a real model, or the folder of a tiny one."""

    @cache
    def find(name):
        if name in VARIANTS:
            model_type, changes = VARIANTS[name]
            return str(tiny.save_model(tmp_path_factory.mktemp(name), model_type, **changes))
        return REAL.get(name) or str(tiny_model(name.removeprefix("tiny-")))

    return find


@pytest.fixture(scope="session")
def session(source, tmp_path_factory):
    """`session(name, mode)` keeps that model loaded for all the tests, and computes every run anew."""
    store = tmp_path_factory.mktemp("sessions")

    @cache
    def opened(name, mode):
        return eve_runner.Session(source(name), store=store, execution={"mode": mode}, memoize=False)

    yield lambda name="llama", mode="planned-fused": opened(name, mode)
    opened.cache_clear()


@pytest.fixture
def run(tiny_model, store):
    """`run(**tables)` runs a spec on the tiny Llama, and gives its ref."""
    return lambda model=None, **tables: eve_runner.run(spec(model or tiny_model("llama"), **tables), store=store).ref
