"""Writing a study out: its records as JSON, or one candidate as a folder that transformers loads."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from eve_runner.eeb1.envelope import require_scored, state_of
from eve_runner.engine.projection import Replacement
from eve_runner.errors import EveError
from eve_runner.hardware.placement import Placement
from eve_runner.inputs.model import PinnedModel
from eve_runner.inputs.tokenizer import TOKENIZER_FILES
from eve_runner.runs.audit.scratch import Scratch
from eve_runner.runs.outcomes import Export
from eve_runner.runs.recovery import recover_model
from eve_runner.study.export.loading import description_of
from eve_runner.study.records.candidates import find_candidate, pieces, replacements
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.lending import lend_envelopes
from eve_runner.study.records.stored import Envelope, StudyReceipt, StudyResult
from eve_runner.study.results.summary import summarize
from eve_store import Link, Store, staged_directory

ENVELOPE_FILE = "model.eeb1"


def export_records(store: Store, link: Link, directory: Path) -> Export:
    receipt = store.load(link, StudyReceipt)
    result = store.load(receipt.result, StudyResult)
    records = {"receipt": link, "protocol": receipt.protocol, "freeze": receipt.freeze, "result": receipt.result}
    with staged_directory(directory) as staging:
        # The records keep their stored bytes, so that `sha256sum` gives their ids.
        for name, record in (records | {"catalog": result.catalog, "audit": result.audit}).items():
            (staging / f"{name}.json").write_bytes(store.read(record))
        (staging / "summary.json").write_bytes(
            msgspec.json.format(msgspec.json.encode(summarize(store, link, name_others=False)))
        )
    return _written(directory)


def export_candidate(
    store: Store, link: Link, directory: Path, name: str, format: str, given: Sequence[Path]
) -> Export:
    """Each format holds exactly the weights that were scored."""
    run, base = RecordedStudy(store, link), store
    with TemporaryDirectory() as folder, staged_directory(directory) as staging:
        store = Scratch(Path(folder), base)
        lend_envelopes(store, [it.envelope for it in run.catalog.candidates], given)
        candidate = find_candidate(store, link, name)
        if format == "eeb1":
            (staging / ENVELOPE_FILE).write_bytes(store.read_bytes(store.load(candidate.envelope, Envelope).data))
            description_of(staging / ENVELOPE_FILE).write_bytes(store.read(candidate.envelope))
        else:
            pinned = recover_model(base, run.provenance, candidate.model, given)
            if format == "dense":
                save_dense(pinned, replacements(store, candidate.envelope), staging)
            else:
                _save_grids(pinned, store, candidate.envelope, staging)
            for file in pinned.pin.files.keys() & set(TOKENIZER_FILES):
                shutil.copyfile(pinned.folder / file, staging / file)
    return _written(directory)


def _save_grids(pinned: PinnedModel, store: Store, envelope: Link, folder: Path) -> None:
    from eve_runner.engine.model import Model
    from eve_runner.study.export.compressed_tensors import dequantize, read_grids, save_compressed

    grids, described = read_grids(pieces(store, envelope)), store.load(envelope, Envelope)
    found = state_of(Replacement(projection, dequantize(grid), None) for projection, grid in grids.items())
    require_scored(described.header, found, described.state, "gives, through `grid`,")
    save_compressed(Model(pinned, "reference", Placement()), grids, folder)


def save_dense(pinned: PinnedModel, decoded: list[Replacement], folder: Path) -> None:
    from torch import nn

    from eve_runner.engine.kernels.routing import weight_of
    from eve_runner.engine.loading import quiet_transformers
    from eve_runner.engine.model import Model

    model, architecture = Model(pinned, "reference", Placement()), pinned.architecture
    decoded = [it if it.bias is None or it.bias.any() else it._replace(bias=None) for it in decoded]
    for projection, _, bias in decoded:
        if bias is None or model.module(projection).bias is not None:
            continue
        switch = architecture.linear(projection.name).bias_switch
        if switch is None:
            problem = f"transformers' {architecture.name} has no place for the bias that {projection} gained"
            raise EveError(f"{problem}; fit the repair with `bias = false` to export it")
        # The switch gives every module of its kind a bias, and one left out of the file would be drawn at random.
        setattr(model.network.config, switch, True)
        paths = [linear.path for linear in architecture.linears if linear.bias_switch == switch]
        for module in (block.get_submodule(path) for block in model.blocks for path in paths):
            module.bias = nn.Parameter(weight_of(module, architecture)[:, 0] * 0, requires_grad=False)
    with model.installed(decoded), quiet_transformers():
        model.network.save_pretrained(folder)


def _written(directory: Path) -> Export:
    return Export(directory=str(directory), files=sorted(path.name for path in directory.iterdir()))
