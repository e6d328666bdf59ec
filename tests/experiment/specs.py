"""Short ways to write the tables of a spec."""

FINAL = {"kind": "prompt-final"}
EVERY = {"kind": "all-tokens"}
REAL = {"gpt2": "openai-community/gpt2", "pythia": "EleutherAI/pythia-70m", "smollm2": "HuggingFaceTB/SmolLM2-135M"}
MODES = ["reference", "planned", "planned-fused"]
TEXT = "When Mary and John went to the store, John gave it to"


def at(index):
    return {"kind": "absolute-token", "index": index}


def step(number):
    return {"kind": "generated-step", "step": number}


def span(text, **more):
    return {"kind": "matched-span", "text": text, **more}


def capture(id="rows", site="residual-post-mlp", tokens=FINAL, **more):
    return {"id": id, "site": site, "tokens": tokens, **more}


def edit(kind="zero", id="edit", site="residual-post-mlp", tokens=FINAL, layers=(1,), options=None, **more):
    layers = {} if site in ("final-norm-output", "logits") else {"layers": layers}
    return {"id": id, "site": site, "tokens": tokens, "operation": {"kind": kind, **(options or {})}, **layers, **more}


def vector(values):
    return {"kind": "inline-vector", "values": [float(value) for value in values]}


def current(id="rows", **more):
    return {"kind": "capture-from-current-run", "capture_id": id, **more}


def bundle(path, id="rows", input="a", **more):
    return {"kind": "capture-from-bundle", "bundle_path": str(path), "capture_id": id, "input_id": input, **more}


def spec(model, name="trial", inputs=None, **tables):
    return {
        "schema": "eve.experiment.v1",
        "experiment": {"name": name},
        "model": model if isinstance(model, dict) else {"path": str(model)},
        "inputs": inputs or [{"id": "a", "text": TEXT}],
        **tables,
    }
