"""Hands GGUF files to transformers, which reads and dequantizes them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from eve_runner.errors import SpecError, explained

MAGIC = b"GGUF"


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


@contextmanager
def pretrained(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the arguments with which `from_pretrained` reads a model's folder or GGUF file, and nothing else."""
    options = {"local_files_only": True, "trust_remote_code": False}
    if path.is_dir():
        yield {"pretrained_model_name_or_path": path, **options}
        return
    # The library also reads whatever configs lie beside a GGUF file, and those are not pinned.
    with TemporaryDirectory() as folder:
        (Path(folder) / "model.gguf").symlink_to(path.absolute())
        yield {"pretrained_model_name_or_path": folder, "gguf_file": "model.gguf", **options}


def read_config(field: str, path: Path) -> dict[str, Any]:
    """Return the config that transformers makes of a GGUF file's metadata."""
    from transformers import AutoConfig
    from transformers.integrations.gguf.reader import read_gguf_metadata

    with explained(field, str(path)), pretrained(path) as arguments:
        metadata, _ = read_gguf_metadata(str(path))
        scaling = metadata.get(f"{metadata['general.architecture']}.rope.scaling.type", "none")
        if scaling != "none":
            raise SpecError(field, f"{path.name} asks for {scaling} rope scaling, which transformers would ignore")
        config: dict[str, Any] = AutoConfig.from_pretrained(**arguments).to_dict()
    return config
