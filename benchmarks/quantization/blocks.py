"""Studies of `entropy` against `scalar` on single blocks, and the plot of loss against rate.

    python blocks.py curve gpt2-block6 pythia --data path/to/wikitext-2-raw --out results
    python blocks.py --plot docs/images/rate-loss.svg --out results        # needs matplotlib

`curve` is a whole run on GPT-2's block 0, scored on test text. The others use development contexts that no base saw.
"""

import argparse
import json
from pathlib import Path

import msgspec

import eve_runner

GPT2 = "openai-community/gpt2"
# The model, its blocks, the rates of entropy and the bits of scalar.
STUDIES = {
    "curve": (GPT2, [0], [0.8, 1.133, 2.141, 3.148, 4], [1, 2, 3, 4]),
    "gpt2-block6": (GPT2, [6], [2.141], [2]),
    "pythia": ("EleutherAI/pythia-70m", "all", [2.141], [2]),
}
# IST-DASLab/gptq, groups of 128 with act-order, on the same tokens: bits a weight and KL. It is not run here.
OFFICIAL_GPTQ = [(1.133, 5.195), (2.141, 0.1156), (3.148, 0.0122)]


def spec(name, data):
    model, blocks, rates, bits = STUDIES[name]
    calibration = {"tokens": 8192, "development_contexts": 16, "base_fit": "all" if name == "curve" else "train"}
    return {
        "schema": "eve.study.v1",
        "study": {"name": name},
        "model": {"id": model},
        "data": {
            "calibration": {"path": str(data / "train-head.parquet"), **calibration},
            "fresh": {"path": str(data / "test.parquet"), "start": 81920, "tokens": 4096, "previously_seen": True},
        },
        "target": {"blocks": blocks},
        "bases": [{"id": f"entropy-{it}", "family": "entropy", "bits_per_weight": it} for it in rates]
        + [{"id": f"scalar-{it}", "family": "scalar", "bits": it} for it in bits],
    }


def plot(rows, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*OFFICIAL_GPTQ, strict=True), "^:", color="#777777", label="official GPTQ")
    for family, style, colour in (("scalar", "s--", "#e69f00"), ("entropy", "o-", "#0072b2")):
        points = [(it["bits_per_weight"], it["fresh_kl"]) for it in rows if it["name"].startswith(family)]
        axes.plot(*zip(*points, strict=True), style, color=colour, label=f"Eve {family}")
    axes.set(yscale="log", xlabel="Bits for each weight of block 0 (not of the model)")
    axes.set(ylabel="KL from the original, nats a token", title="GPT-2 with block 0 quantized, on WikiText-2 test")
    axes.grid(alpha=0.3)
    axes.legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "eve"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=", ".join(STUDIES))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()

    for name in arguments.studies:
        table, store = spec(name, arguments.data.absolute()), arguments.out / "blocks"
        if name == "curve":
            outcome = eve_runner.run(table, store=store, resume=True, progress=True).summary
        else:
            outcome = eve_runner.try_study(table, store=store, progress=True)
        print(outcome.text())
        (arguments.out / f"{name}.json").write_bytes(msgspec.json.encode(outcome.candidates))
    if arguments.plot:
        plot(json.loads((arguments.out / "curve.json").read_text()), arguments.plot)


if __name__ == "__main__":
    main()
