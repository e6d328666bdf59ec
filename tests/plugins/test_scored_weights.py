"""Whatever is handed on holds the weights that were scored, though the plugin that decodes them may have changed."""

import shutil
from types import SimpleNamespace

import manual
import msgspec
import pytest
import studies
import torch
from transformers import AutoModelForCausalLM

import eve_runner
from eve_plugins import installed, use_plugin
from eve_runner import EveError
from eve_store import Store, unpack
from eve_store.errors import VerificationFailed

IDS = torch.arange(40).view(2, 20)
MIXED = """
import zlib

from eve_plugins import hookimpl
from eve_plugins.quantizers.rtn import Rtn, RtnOptions

class Mixed(Rtn):
    name = "mixed"

    def encode(self, weight, statistics, options):
        choice = zlib.crc32(weight.tobytes())
        sizes = [size for size in (4, 8, 16) if weight.shape[1] % size == 0]
        return super().encode(weight, statistics, RtnOptions(2 + choice % 7, sizes[choice % len(sizes)]))

@hookimpl
def eve_quantizers():
    return [Mixed()]
"""


@pytest.fixture(scope="module")
def scored(tiny_model, tmp_path_factory):
    """A study of a model with a fused QKV, and the logits of its candidate."""
    folder, model = tmp_path_factory.mktemp("scored"), tiny_model("gpt_neox")
    (folder / "widths.py").write_text(MIXED)
    changes = {"bases": [{"id": "mixed", "family": "mixed"}], "repairs": [], "target.blocks": "all"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVE_PLUGINS", "")
        use_plugin(folder / "widths.py")
        spec = studies.spec(model, folder, changes | {"roles": [{"id": "primary", "cap": "mixed"}]})
        ref = eve_runner.run(spec, store=folder / "store").ref

        def export(place, format, store=folder / "store"):
            eve_runner.export(ref, place, store=store, candidate="mixed", format=format)
            return place

        yield SimpleNamespace(
            ref=ref,
            model=model,
            store=folder / "store",
            export=export,
            family=installed().quantizer("mixed").value,
            logits=logits(export(folder / "dense", "dense")),
            file=export(folder / "eeb1", "eeb1") / "model.eeb1",
        )


def logits(folder):
    return AutoModelForCausalLM.from_pretrained(folder)(IDS).logits


def edit_decoder(scored, monkeypatch):
    honest = scored.family.decode
    monkeypatch.setattr(scored.family, "decode", lambda frame: honest(frame) * 1.001)


def test_an_edited_decoder_hands_nothing_on(scored, monkeypatch, tmp_path):
    edit_decoder(scored, monkeypatch)
    experiment = {
        "schema": "eve.experiment.v1",
        "experiment": {"name": "looks"},
        "model": {"path": str(scored.model), "candidate": {"ref": scored.ref, "name": "mixed"}},
        "inputs": [{"id": "a", "text": "a prompt"}],
        "captures": [{"id": "rows", "site": "logits", "tokens": {"kind": "prompt-final"}}],
    }
    for call in (
        lambda: eve_runner.load_model(scored.file, scored.model),
        lambda: eve_runner.run(experiment, store=scored.store),
        lambda: eve_runner.write_archive(scored.ref, tmp_path / "all.evepack", store=scored.store),
    ):
        with pytest.raises(VerificationFailed, match="decodes to other weights than"):
            call()
    outcome = manual.invoke(
        ["eve", "export", scored.ref, tmp_path / "out", "--store", scored.store, "--candidate", "mixed"]
    )
    assert outcome.exit_code == 3 and "other weights than were scored" in outcome.output
    assert not list(tmp_path.iterdir())


def test_an_archive_stands_in_for_an_edited_decoder(scored, monkeypatch, tmp_path):
    eve_runner.write_archive(scored.ref, tmp_path / "all.evepack", store=scored.store)
    unpack(Store(tmp_path / "store"), tmp_path / "all.evepack")
    edit_decoder(scored, monkeypatch)
    assert torch.equal(logits(scored.export(tmp_path / "out", "dense", tmp_path / "store")), scored.logits)


def test_a_plugins_file_loads_only_with_something_to_hold_it_to(scored, monkeypatch, tmp_path):
    assert torch.equal(eve_runner.load_model(scored.file, scored.model)(IDS).logits, scored.logits)
    alone = shutil.copy(scored.file, tmp_path)
    state = msgspec.json.decode(scored.file.with_name("model.eeb1.json").read_bytes())["state"]
    with pytest.raises(EveError, match=f"keep model.eeb1.json beside it.*state='{state}'"):
        eve_runner.load_model(alone, scored.model)
    assert torch.equal(eve_runner.load_model(alone, scored.model, state=state)(IDS).logits, scored.logits)
    edit_decoder(scored, monkeypatch)
    with pytest.raises(EveError, match="other weights than were scored"):
        eve_runner.load_model(alone, scored.model, state=state)


def test_a_fused_module_of_mixed_widths_and_groups_is_packed_exactly(scored, monkeypatch, tmp_path):
    grids, honest = [], scored.family.grid
    monkeypatch.setattr(scored.family, "grid", lambda frame: grids.append(honest(frame)) or grids[-1])
    assert torch.equal(logits(scored.export(tmp_path / "out", "compressed-tensors")), scored.logits)
    fused = [grids[first : first + 3] for first in range(0, len(grids), 6)]
    assert any(q.bits < max(k.bits, v.bits) for q, k, v in fused)
    assert any(len({it.group_size for it in parts}) > 1 for parts in fused)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda grid: {"scales": grid.scales * 2}, "through `grid`, other weights than were scored"),
        (lambda grid: {"bits": grid.bits - 1}, "no unsigned integer of"),
        (lambda grid: {"codes": grid.codes - 1.5, "zeros": grid.zeros - 1.5}, "no unsigned integer of"),
        (lambda grid: {"bits": 12}, "packs 1 to 8"),
        (lambda grid: {"zeros": grid.zeros[:1]}, "must have codes of the shape"),
    ],
)
def test_a_grid_that_is_not_the_scored_weight_is_refused(scored, monkeypatch, tmp_path, change, message):
    honest = scored.family.grid
    monkeypatch.setattr(scored.family, "grid", lambda it: msgspec.structs.replace(honest(it), **change(honest(it))))
    with pytest.raises(EveError, match=message):
        scored.export(tmp_path / "out", "compressed-tensors")
