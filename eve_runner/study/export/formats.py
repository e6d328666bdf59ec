"""The built-in export formats. Every listing of plugins imports this module, so it stays light."""

from pathlib import Path
from typing import Any

from eve_plugins import ExportedCandidate, ExportFormat, Options, hookimpl

ENVELOPE_FILE = "model.eeb1"


class Dense(ExportFormat[Options]):
    name = "dense"

    def write(self, candidate: ExportedCandidate, folder: Path, options: Options) -> None:
        candidate.model().save_pretrained(folder)
        candidate.copy_tokenizer(folder)


class CompressedTensors(ExportFormat[Options]):
    name = "compressed-tensors"

    def write(self, candidate: ExportedCandidate, folder: Path, options: Options) -> None:
        from eve_runner.study.export.compressed_tensors import save_compressed

        save_compressed(candidate, folder)
        candidate.copy_tokenizer(folder)


class Eeb1(ExportFormat[Options]):
    name = "eeb1"

    def write(self, candidate: ExportedCandidate, folder: Path, options: Options) -> None:
        (folder / ENVELOPE_FILE).write_bytes(candidate.envelope())
        description_of(folder / ENVELOPE_FILE).write_bytes(candidate.description())


def description_of(file: Path) -> Path:
    """Return where an exported envelope's public record lies. Inside the file it would add to the paid length."""
    return file.with_name(f"{file.name}.json")


@hookimpl
def eve_export_formats() -> list[ExportFormat[Any]]:
    return [Dense(), CompressedTensors(), Eeb1()]
