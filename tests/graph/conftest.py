import pytest


@pytest.fixture
def patching():
    """`patching(model, **execution)` is a sweep over enough pairs to make several steps."""

    def spec(model, **execution):
        names = [f"{first}{second}" for first in "abcdefgh" for second in "klmno"]
        return {
            "schema": "eve.experiment.v1",
            "experiment": {"name": "sweep"},
            "model": {"path": str(model)},
            "execution": {"threads": 1, **execution},
            "inputs": [{"id": it + end, "text": f"{it} and {end} went"} for it in names for end in "xy"],
            "captures": [{"id": "last", "site": "mlp-output", "tokens": {"kind": "prompt-final"}}],
            "generation": {"max_new_tokens": 2},
            "patching": {
                "pairs": [{"clean": it + "x", "corrupted": it + "y", "target": "x", "foil": "y"} for it in names],
                "sites": ["residual-pre-attention"],
            },
        }

    return spec
