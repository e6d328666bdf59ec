"""Finds a model's files and pins them, without loading it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from eve_plugins import PluginError, installed
from eve_plugins.errors import suggest
from eve_plugins.registry import Provided
from eve_plugins.sites.architecture import Architecture, Dimensions
from eve_runner.errors import SpecError
from eve_runner.inputs import gguf
from eve_runner.inputs.hub import snapshot
from eve_runner.inputs.pins import FilePin, Source, locate, pin_file
from eve_runner.inputs.tokenizer import TOKENIZER_FILES
from eve_runner.spec.bounds import TOO_DEEP, require_bounded
from eve_runner.spec.tables import ModelTable, require_pin
from eve_store import Record

CONFIG_FILES = ("config.json", "generation_config.json")
SAFETENSORS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin")
GGUF_NAME = "model.gguf"  # what the file is called on one machine is no part of its identity


class ModelPin(Record, tag="eve.model.v1", frozen=True):
    """A model's identity: its files' content, wherever they came from."""

    architecture: str
    dimensions: Dimensions
    files: dict[str, FilePin]

    def same_weights(self, other: "ModelPin") -> bool:
        """Tell whether two models compute the same from the same tokens, whatever their tokenizers or samplers."""
        ignored = ("generation_config.json", *TOKENIZER_FILES)
        ours, theirs = ({name: pin for name, pin in it.files.items() if name not in ignored} for it in (self, other))
        return ours == theirs


class PinnedModel(msgspec.Struct, frozen=True):
    pin: ModelPin
    source: Source
    folder: Path
    architecture: Architecture
    packages: tuple[str, ...]
    """The package that supplies the architecture's table."""
    gguf: str | None = None
    """The file in `folder`, for a model that is one GGUF file."""

    @property
    def path(self) -> Path:
        return self.folder / (self.gguf or "")

    @property
    def weights(self) -> list[str]:
        """The pinned files that hold tensors."""
        return [name for name in self.pin.files if name.endswith((".safetensors", ".bin", ".gguf"))]

    @property
    def has_safetensors(self) -> bool:
        return any(name.endswith(".safetensors") for name in self.pin.files)


def pin_model(table: ModelTable, base: Path, allow_gguf: bool = False) -> PinnedModel:
    """Fetch the model if need be, hash every file that loading it reads, and check the spec's pins."""
    field = "model.id" if table.path is None else "model.path"

    def fetch(patterns: tuple[str, ...]) -> Path:
        if table.path is not None:
            return locate(base, table.path)
        return snapshot(field, str(table.id), table.revision, patterns)

    # The config comes first, so that an unknown architecture is refused before its weights are downloaded.
    folder = fetch(CONFIG_FILES + TOKENIZER_FILES)
    if gguf.is_gguf(folder):
        if not allow_gguf:
            raise SpecError(field, "a GGUF file serves only for experiments; give the model's original folder")
        return _pin_gguf(table, folder)
    provided, dimensions = _identify(field, _read_config(field, folder))

    pins_pickle = any(name.endswith(".bin") for name in table.files)
    for patterns in (PICKLES,) if pins_pickle else (SAFETENSORS, PICKLES):
        if weights := _matching(folder, patterns[:1]) or _matching(fetch(patterns), patterns):
            break
    else:
        raise SpecError(field, f"{table.id or folder} has no weights: looked for {patterns[0]} and its shards")

    paths = _matching(folder, CONFIG_FILES + TOKENIZER_FILES) + weights
    with ThreadPoolExecutor() as pool:
        files = dict(zip((path.name for path in paths), pool.map(pin_file, paths), strict=True))
    _check_pins(table, files)
    source = Source(table.id, folder.name, files) if table.id else Source(folder.resolve().name, None, files)
    pin = ModelPin(architecture=provided.name, dimensions=dimensions, files=files)
    return PinnedModel(pin, source, folder, provided.value, (provided.package,))


def _pin_gguf(table: ModelTable, path: Path) -> PinnedModel:
    file = pin_file(path)
    _check_pins(table, {path.name: file})
    provided, dimensions = _identify("model.path", gguf.read_config("model.path", path))
    pin = ModelPin(architecture=provided.name, dimensions=dimensions, files={GGUF_NAME: file})
    source = Source(path.name, None, {path.name: file})
    return PinnedModel(pin, source, path.parent, provided.value, (provided.package,), path.name)


def _identify(field: str, config: dict[str, Any]) -> tuple[Provided[Architecture], Dimensions]:
    try:
        provided = installed().architecture(str(config.get("model_type")))
        return provided, provided.value.dimensions(config)
    except PluginError as error:
        raise SpecError(field, str(error)) from None


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def _read_config(field: str, folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    if not folder.exists():
        raise SpecError(field, f"{folder} does not exist; a model on the Hub is given as `id`")
    if not path.is_file():
        raise SpecError(field, f"{folder} is not a model folder: it has no config.json")
    try:
        config = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        require_bounded(config, integer_bits=128)  # Transformers writes 10**30 for "no limit".
    except (msgspec.DecodeError, SpecError) as error:
        raise SpecError(field, f"{path} is not a model's config: {error}") from None
    except RecursionError:
        raise SpecError(field, f"{path} is not a model's config: it {TOO_DEEP}") from None
    if config.get("quantization_config"):
        raise SpecError(field, "the model is already quantized (config.json has a quantization_config)")
    if config.get("use_bidirectional_attention"):
        raise SpecError(field, "the model is not causal (config.json sets use_bidirectional_attention)")
    return config


def _check_pins(table: ModelTable, files: dict[str, FilePin]) -> None:
    for name, expected in table.files.items():
        field = f'model.files."{name}"'
        if name not in files:
            raise SpecError(field, f"the model reads no such file; {suggest(name, files)}")
        require_pin(f"{field}.size", "the file's length", expected.size, files[name].size)
        require_pin(f"{field}.sha256", "the file's SHA-256", expected.sha256, files[name].sha256)
