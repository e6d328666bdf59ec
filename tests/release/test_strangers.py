"""What someone else can do with only the ZIP, or years later with only the archive."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import manual
import numpy as np
import pytest
import studies
from huggingface_hub import constants
from safetensors.numpy import load_file

import eve_runner
from eve_plugins import installed
from eve_plugins.registry import forget_installed
from eve_runner.runs.archives import Archive
from eve_store import InvalidInput, Store, checkout, unpack, verify, verify_file

PLUGIN = manual.ROOT / "examples/plugin/eve_example"
COMMIT = "1" * 40
CODEBOOK = {"bases": [{"id": "book", "family": "codebook"}, {"id": "binary", "family": "binary"}]}
CODEBOOK["roles"] = [{"id": "primary", "cap": "book"}]


def succeed(line):
    outcome = manual.invoke(f"{line} --json")
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


def offline(folder, line):
    """A command in a process of its own, with no Hub and an empty cache."""
    program, *arguments = line.split()
    settings = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "empty"), "HF_HUB_CACHE": str(folder / "empty")}
    command = [Path(sys.executable).with_name(program), *arguments, "--json"]
    done = subprocess.run(command, cwd=folder, env=os.environ | settings, stdout=subprocess.PIPE)
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(autouse=True)
def nearest_store(monkeypatch):
    monkeypatch.delenv("EVE_STORE", raising=False)


def test_the_demo_goes_from_a_run_to_a_strangers_reproduction(tmp_path):
    """The shipped spec on its real model, with a sixteenth of its tokens."""
    author, stranger = tmp_path / "author", tmp_path / "stranger"
    author.mkdir(), stranger.mkdir()
    with contextlib.chdir(author):
        spec = eve_runner.write_example("demo", author / "demo.toml")
        text = spec.read_text().replace("context = 64", "context = 8")
        spec.write_text(text.replace("tokens = 2048", "tokens = 128").replace("tokens = 1024", "tokens = 64"))
        published = succeed("eve run demo.toml")
        succeed("eve report demo")
        succeed(f"eve attest demo --tests '{Path(sys.executable).with_name('eve-store')} verify --all'")
        succeed("eve attest demo --pdf report/report.pdf --reviewer 'test suite'")
        succeed("eve release demo -o release")
    shutil.copy(author / "release/release.zip", stranger)
    shutil.rmtree(author)
    status, report = offline(stranger, f"eve-store verify release.zip --expect {published['receipt']}")
    assert (status, report["verdict"]) == (0, "verified") and report["withheld"] > 0
    assert list(stranger.iterdir()) == [stranger / "release.zip"]
    with contextlib.chdir(stranger):
        again, reference = succeed("eve reproduce release.zip"), f"reference/{published['receipt'][:12]}"
        assert (again["verdict"], again["ref"]) == ("exact", "runs/demo/reproduction-1")
        assert succeed(f"eve compare {reference}/runs/demo/original {again['ref']}")["same_result"]
        assert succeed(f"eve inspect {again['ref']}")["windows"][0]["seen_before"]
        assert succeed("eve-store verify --all")["verdict"] == "verified"
    refs = Store(stranger / ".eve").refs
    assert len(refs.names(f"{reference}/journals/demo/original/")) == 16 and not refs.names("journals/demo/original/")


@pytest.fixture(scope="module")
def foreign(tiny_model, tmp_path_factory, publish):
    """A study of a Hub model with a third party's quantizer. Its plugin, cache, corpus and store are then gone."""
    folder, kept = tmp_path_factory.mktemp("author"), tmp_path_factory.mktemp("kept")
    site, store = folder / "site", Store(folder / "store")
    shutil.copytree(PLUGIN, site / PLUGIN.name)
    (site / "example-1.dist-info").mkdir()
    (site / "example-1.dist-info/METADATA").write_text("Name: example\nVersion: 1\n")
    (site / "example-1.dist-info/entry_points.txt").write_text("[eve]\ncodebook = eve_example.codebook\n")
    shutil.copytree(tiny_model("gpt2"), folder / "hub/models--lab--tiny/snapshots" / COMMIT)
    spec = studies.spec("", folder, CODEBOOK | {"model": {"id": "lab/tiny", "revision": COMMIT}})
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        patch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        forget_installed()
        try:
            ref = eve_runner.run(spec, store=store).ref
            eve_runner.export(ref, kept / "expected", store=store, candidate="primary")
            publish(store, ref, kept)
            eve_runner.write_release(ref, kept / "whole", store=store, include_plugins=True)
            packs = sorted(store.path.glob("packs/*"))
            archived = eve_runner.write_archive(ref, kept / "archive.pack", store=store)
            assert sorted(store.path.glob("packs/*")) == packs
        finally:
            forget_installed()
            for name in [name for name in sys.modules if name.startswith(PLUGIN.name)]:
                del sys.modules[name]
    for name in ("train.txt", "test.txt"):
        shutil.move(folder / name, kept / f"renamed-{name}")
    shutil.rmtree(folder)
    return kept, archived


def test_an_archive_is_restored_verified_and_exported_offline_without_its_plugin(foreign, tmp_path):
    kept, archived = foreign
    assert offline(tmp_path, f"eve-store unpack {archived.path}")[0] == 0
    status, report = offline(tmp_path, "eve-store verify --all")
    passed = {check["name"] for check in report["checks"] if check["status"] == "passed"}
    assert (status, report["withheld"]) == (0, 0) and {"archived inputs", "archived candidates"} <= passed
    assert offline(tmp_path, "eve export small model --candidate primary")[0] == 0
    assert {path.name: path.read_bytes() for path in (tmp_path / "model").iterdir()} == {
        path.name: path.read_bytes() for path in (kept / "expected").iterdir()
    }
    files = checkout(Store(tmp_path / ".eve"), archived.files_ref, tmp_path / "files").path
    original, exported = (load_file(it / "model.safetensors") for it in (files / "inputs/model.id", tmp_path / "model"))
    assert len(np.unique(exported["transformer.h.0.mlp.c_fc.weight"][:, 0])) <= 8
    assert len(np.unique(original["transformer.h.0.mlp.c_fc.weight"][:, 0])) == 32
    assert (files / "source/eve_example/codebook.py").read_bytes() == (PLUGIN / "codebook.py").read_bytes()
    assert (files / "inputs/data.fresh.path/test.txt").read_bytes() == (kept / "renamed-test.txt").read_bytes()
    assert f"numpy=={np.__version__}\n" in (files / "requirements.txt").read_text()


def test_an_archive_is_reproduced_from_its_own_inputs_and_source(foreign, store, tmp_path):
    _, archived = foreign
    unpack(store, archived.path)
    (reason,) = eve_runner.reproduce(archived.ref, store=store).reasons
    assert reason.startswith("plugin eve_example")  # an archive's code is never imported unasked
    source = checkout(store, archived.files_ref, tmp_path / "files").path / "source"
    assert eve_runner.reproduce(archived.ref, store=store, inputs=[source]).verdict == "exact"


def test_other_decoded_weights_or_inputs_fail_verification(foreign, store, failures):
    _, archived = foreign
    unpack(store, archived.path)
    archive = store.load(store.resolve(archived.files_ref.removesuffix("-files")), Archive)
    archive.decoded["book"].projections.reverse()
    archive.inputs["data.fresh.path"] = archive.inputs["data.calibration.path"]
    with store.transaction() as tx:
        tx.create_ref("forged", tx.put_record(archive))
    assert failures(verify(store, "forged")).keys() == {"archived inputs", "archived candidates"}


def test_reproduce_lists_all_that_is_missing_and_then_takes_it_by_path(foreign, tiny_model, tmp_path):
    kept, _ = foreign
    edited = shutil.copytree(PLUGIN, tmp_path / PLUGIN.name)
    (edited / "codebook.py").write_text("raise SystemExit('imported')")
    status, outcome = offline(tmp_path, f"eve reproduce {kept}/release/release.zip --input {edited}")
    missing = {reason.partition(":")[0] for reason in outcome["reasons"]}
    assert (status, outcome["verdict"]) == (3, "inputs-differ")
    assert missing == {"model.id", "data.calibration.path", "data.fresh.path", "plugin eve_example"}
    store = Store(tmp_path / ".eve")
    assert not store.refs.names("journals/")
    inputs, environment = [tiny_model("gpt2"), *kept.glob("renamed-*"), PLUGIN], os.environ.get("PYTHONPATH")
    assert eve_runner.reproduce(kept / "release/release.zip", store=store, inputs=inputs).verdict == "exact"
    assert os.environ.get("PYTHONPATH") == environment
    assert PLUGIN.name not in {it.package for it in installed().provided}


def test_an_included_package_is_imported_only_once_it_is_lent(foreign, tiny_model, store, tmp_path):
    kept, _ = foreign
    release, inputs = kept / "whole/release.zip", [tiny_model("gpt2"), *kept.glob("renamed-*")]
    assert "release plugins" in {it.name for it in verify_file(release).checks if it.status == "passed"}
    (reason,) = eve_runner.reproduce(release, store=store, inputs=inputs).reasons
    assert reason.startswith("plugin eve_example") and PLUGIN.name not in sys.modules
    shutil.unpack_archive(release, tmp_path / "unzipped")
    assert (
        eve_runner.reproduce(release, store=store, inputs=[*inputs, tmp_path / "unzipped/plugins"]).verdict == "exact"
    )


def test_a_single_file_plugin_and_a_dataset_travel_too(tiny_model, store, tmp_path, monkeypatch):
    spec = studies.spec(tiny_model("gpt2"), tmp_path, CODEBOOK)
    (tmp_path / "rows").mkdir()
    (tmp_path / "rows/test.jsonl").write_text(json.dumps({"text": (tmp_path / "test.txt").read_text()}))
    spec["data"]["fresh"] |= {"path": None, "dataset": str(tmp_path / "rows"), "split": "test"}
    file = Path(shutil.copy(PLUGIN / "codebook.py", tmp_path / "my-book.py"))
    with monkeypatch.context() as patch:
        patch.setenv("EVE_PLUGINS", str(file))
        archived = eve_runner.write_archive(eve_runner.run(spec, store=store).ref, tmp_path / "it.pack", store=store)
    shutil.rmtree(tmp_path / "rows")
    assert verify_file(archived.path).verdict == "verified"
    unpack(restored := Store(tmp_path / "restored"), archived.path)
    assert eve_runner.reproduce(archived.ref, store=restored, inputs=[file]).verdict == "exact"


def test_an_experiments_archive_brings_the_study_of_its_candidate(released, copy, store, tmp_path):
    model = shutil.copytree(released.model, tmp_path / "model")
    spec = {"schema": "eve.experiment.v1", "experiment": {"name": "bitten"}, "inputs": [{"id": "a", "text": "One"}]}
    spec["model"] = {"path": str(model), "candidate": {"ref": released.ref, "name": "primary"}}
    archived = eve_runner.write_archive(eve_runner.run(spec, store=copy).ref, tmp_path / "it.pack", store=copy)
    shutil.rmtree(model)
    assert released.ref in unpack(store, archived.path).refs and archived.candidates == ["scalar2"]
    assert eve_runner.reproduce(archived.ref, store=store).verdict == "exact-semantic"


def test_an_archive_needs_every_input_and_overwrites_nothing(released, store, tmp_path):
    with pytest.raises(InvalidInput, match="nothing is overwritten"):
        eve_runner.write_archive(released.ref, released.release.zip, store=released.store)
    assert eve_runner.reproduce(released.release.zip, store=store).verdict == "inputs-differ"
    with pytest.raises(eve_runner.EveError, match="private objects"):
        eve_runner.write_archive("small", tmp_path / "it.pack", store=store)


def test_the_manual(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    swaps = {'id = "distilbert/distilgpt2"': f'path = "{tiny_model()}"'}
    manual.run_page(
        "docs/releases.md", tmp_path, swaps | {"--store replica": f"--store replica --input {tiny_model()}"}
    )
    assert verify_file(tmp_path / "release-2/release.zip").verdict == "verified"
    assert (tmp_path / "quantized/model.safetensors").exists()
