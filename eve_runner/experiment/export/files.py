"""Writing a run as plain files: safetensors, JSON, and checksums that `sha256sum -c` accepts."""

import math
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import msgspec

from eve_runner.errors import SpecError
from eve_runner.experiment.records.recorded import RecordedExperiment
from eve_runner.experiment.records.stored import PatchedPairs
from eve_runner.experiment.results.inspection import inspect_run, view_input
from eve_runner.experiment.spec.experiment import OutputTable
from eve_runner.inputs.pins import locate, pin_file
from eve_runner.runs.outcomes import Export
from eve_store import Link, Reader, Tensor, staged_directory

CHECKSUMS = "checksums.sha256"
DTYPES = {"float32": ("F32", 4), "float16": ("F16", 2)}


class Destination(NamedTuple):
    """This is a spec's `output.directory`, checked before any inference."""

    path: Path
    overwrite: bool

    @classmethod
    def of(cls, table: OutputTable, folder: Path) -> Self | None:
        if table.directory is None:
            return None
        destination = cls(locate(folder, table.directory), table.overwrite)
        destination._is_taken()
        return destination

    def write(self, store: Reader, link: Link) -> Export:
        run = RecordedExperiment(store, link)
        if not self._is_taken():
            return export_run(run, self.path)
        with TemporaryDirectory(dir=self.path.parent, prefix=".") as folder:
            export = export_run(run, Path(folder) / "new")
            self.path.rename(Path(folder) / "old")
            shutil.move(export.directory, self.path)
        return Export(directory=str(self.path), files=export.files)

    def _is_taken(self) -> bool:
        """Tell whether an earlier export has to be replaced. Anything else in the way is refused."""
        path = self.path
        if not path.is_symlink() and (not path.exists() or (path.is_dir() and not any(path.iterdir()))):
            return False
        if not self.overwrite:
            raise SpecError("output.directory", f"{path} already exists; name another, or set `overwrite = true`")
        if path.is_symlink() or not (path / CHECKSUMS).is_file() or (path / CHECKSUMS).read_text() != _checksums(path):
            raise SpecError("output.overwrite", f"{path} is not an untouched export, and nothing else is overwritten")
        return True


def export_run(run: RecordedExperiment, directory: Path) -> Export:
    store, receipt = run.store, run.receipt
    with staged_directory(directory) as folder:
        # These keep their stored bytes, so their checksums are the run's ids.
        stored = {"receipt": run.receipt_link, "protocol": receipt.protocol, "result": receipt.result}
        for name, link in (stored | {"trace": receipt.trace, "provenance": receipt.provenance}).items():
            (folder / f"{name}.json").write_bytes(store.read(link))
        (folder / "spec.json").write_bytes(store.read_bytes(receipt.spec))
        inspection = inspect_run(run)
        _write_lines(folder / "prompts.jsonl", run.prompts())
        _write_outputs(run, folder, None)
        for number in range(len(inspection.sweep or ())):
            _write_outputs(run, folder / "sweep" / str(number), number)
        if inspection.sweep:
            _write_lines(folder / "sweep" / "points.jsonl", inspection.sweep)
        if run.patching:
            _write_lines(folder / "patching" / "summary.json", [inspection.patching])
            _write_lines(folder / "patching" / "pairs.jsonl", run.pairs())
            _write_patching(run, run.patching.pieces, folder / "patching" / "tensors.safetensors")
        (folder / CHECKSUMS).write_text(_checksums(folder))
        files = _files(folder)
    return Export(directory=str(directory), files=files)


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _checksums(folder: Path) -> str:
    return "".join(f"{pin_file(folder / name).sha256}  {name}\n" for name in _files(folder) if name != CHECKSUMS)


def _write_lines(path: Path, values: Iterable[object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(value) + b"\n" for value in values)


def _write_outputs(run: RecordedExperiment, folder: Path, point: int | None) -> None:
    _write_lines(folder / "outputs.jsonl", (view_input(run, answer) for answer in run.answers(point)))
    tensors = {
        tuple(f"{it.id}/{answer.prompt.id}/{it.site}/{layer}" for layer in it.layers): it.tensor
        for answer in run.answers(point)
        for it in answer.output.captures
        if it.tensor and (not it.tensor.private or run.store.has(it.tensor))
    }
    (folder / "captures").mkdir()
    with (folder / "captures" / "tensors.safetensors").open("wb") as file:
        file.writelines(_safetensors(run.store, tensors))


def _safetensors(store: Reader, tensors: dict[tuple[str, ...], Link]) -> Iterator[bytes]:
    """Write each stored tensor under one name for each entry of its first axis.

    The library's writer wants every tensor in memory at once, and a run's captures may not fit.
    """
    described = {names: store.load(link, Tensor) for names, link in tensors.items()}
    order = sorted(described, key=lambda names: -DTYPES[described[names].dtype][1])  # so that every tensor is aligned
    header, offset = {}, 0
    for names in order:
        (dtype, item), shape = DTYPES[described[names].dtype], described[names].shape[1:]
        for name in names:
            start, offset = offset, offset + item * math.prod(shape)
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": (start, offset)}
    encoded = msgspec.json.encode(header)
    encoded += b" " * (-len(encoded) % 8)
    yield len(encoded).to_bytes(8, "little") + encoded
    yield from store.read_each(part for names in order for part in described[names].parts)


def _write_patching(run: RecordedExperiment, pieces: list[Link], path: Path) -> None:
    import numpy as np
    from safetensors.numpy import save

    arrays = {site: run.patched(site) for site in run.store.load(pieces[0], PatchedPairs).sites}
    path.write_bytes(save({"baselines": np.array(run.baselines(), np.float32), **arrays}))
