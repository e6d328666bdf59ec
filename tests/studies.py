"""A study small enough to run in a second, as the dict that `eve_runner.run` takes."""

import json

import tiny

from eve_runner.spec.reading import set_field


def spec(model, folder, changes=None):
    """`changes` maps a field's path to its new value. The corpora are written into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed, name in enumerate(("train.txt", "test.txt")):
        (folder / name).write_text(tiny.words(seed))
    table = {
        "schema": "eve.study.v1",
        "study": {"name": "small"},
        "model": {"path": str(model)},
        "data": {
            "calibration": {"path": str(folder / "train.txt"), "tokens": 768, "context": 32, "development_contexts": 8},
            "fresh": {"path": str(folder / "test.txt"), "start": 64, "tokens": 256, "context": 32},
        },
        "target": {"blocks": [0]},
        "bases": [
            {"id": "scalar2", "family": "scalar", "bits": 2, "group_size": 16},
            {"id": "binary", "family": "binary"},
        ],
        "repairs": [{"id": "sparse", "family": "sparse-columns", "columns": 4, "bases": ["binary"], "epochs": 2}],
        "roles": [{"id": "primary", "cap": "scalar2"}, {"id": "extreme", "cap": "binary"}],
        "execution": {"threads": 1},
    }
    for field, value in (changes or {}).items():
        set_field(table, field, value)
    return table


def save(table, path):
    """Writes a spec as TOML, leaving out what is None."""
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in table.items()))
    return path


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml(it)}" for key, it in value.items() if it is not None) + "}"
    return "[" + ", ".join(map(_toml, value)) + "]" if isinstance(value, list) else json.dumps(value)
