"""The checks of `verify --model` and `--tokenizer`: that given files are those which a run pinned."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from eve_plugins import installed
from eve_plugins.errors import NotInstalled
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.inputs.gguf import is_gguf
from eve_runner.inputs.pins import pin_file
from eve_runner.inputs.tokenizer import tokenizer_file
from eve_runner.runs.checks import require
from eve_store import Check, CheckContext, Withheld, run_check


def check_files(context: CheckContext, run: RecordedExperiment) -> Iterator[Check]:
    if model := context.model:
        shape = cache(lambda: _shape(model))

        def architecture() -> str:
            recorded = run.protocol.model.architecture
            # GGUF has its own names, such as gemma3 for gemma3_text.
            require(recorded.startswith(shape()[0]), f"the model is a {shape()[0]}, but the run's is a {recorded}")
            return recorded

        def layer_count() -> str:
            recorded = run.protocol.model.dimensions.layers
            require(shape()[1] == recorded, f"the model has {shape()[1]} layers, but the run's has {recorded}")
            return f"{recorded} layers"

        yield run_check("deep model sha256", lambda: _model_files(model, run))
        yield run_check("deep model architecture", architecture)
        yield run_check("deep model layer count", layer_count)
    if tokenizer := context.tokenizer:
        yield run_check(
            "deep tokenizer sha256",
            lambda: _same(tokenizer_file("--tokenizer", tokenizer), run.protocol.tokenizer.sha256),
        )


def _model_files(path: Path, run: RecordedExperiment) -> str:
    files = run.protocol.model.files
    require(path.is_dir() or len(files) == 1, f"the run's model is a folder, but {path} is not")
    for name, pin in files.items():
        _same(path / name if path.is_dir() else path, pin.sha256)
    return f"{len(files)} file(s) are the pinned ones"


def _same(path: Path, pinned: str) -> str:
    require(path.is_file(), f"{path} is missing")
    actual = pin_file(path).sha256
    require(actual == pinned, f"the SHA-256 of {path} is {actual}, not the pinned {pinned}")
    return f"{path.name} is the pinned file"


def _shape(path: Path) -> tuple[str, int]:
    """Read the architecture and the number of layers that a model's files state."""
    if is_gguf(path):
        from gguf import GGUFReader

        fields = GGUFReader(path).fields
        name = fields["general.architecture"].contents()
        return name, fields[f"{name}.block_count"].contents()
    config = msgspec.json.decode((path / "config.json").read_bytes(), type=dict[str, Any])
    try:
        architecture = installed().architecture(config["model_type"]).value
    except NotInstalled as error:
        raise Withheld(f"the model's layers cannot be counted here: {error}") from None
    return config["model_type"], architecture.dimensions(config).layers
