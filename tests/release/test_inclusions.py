"""Weights and plugins in a release, and what becomes of a run whose decoder is gone or changed."""

import json
import shutil
import sys
from types import SimpleNamespace
from zipfile import ZIP_STORED, ZipFile

import manual
import pytest
import studies
from msgspec.structs import replace
from zips import replacing, rewritten, sha256

import eve_runner
from eve_plugins.registry import forget_installed
from eve_runner.graph import code
from eve_runner.release.opening import release_weights
from eve_runner.study.records import stored
from eve_runner.study.verify.checks import check_study
from eve_store import CheckContext, Store, pack, unpack, verify, verify_file

SOURCE = (manual.ROOT / "examples/plugin/eve_example/codebook.py").read_text()
STUDY = {
    "bases": [{"id": "book", "family": "codebook"}, {"id": "binary", "family": "binary"}],
    "repairs[0].epochs": 1,
    "roles": [{"id": "primary", "cap": "book"}, {"id": "extreme", "cap": "binary"}],
}
MODULE = "eve_local_own_book"


def forget():
    sys.modules.pop(MODULE, None)
    forget_installed(), code.forget_source()


def use(patch, folder, source):
    (folder / "own-book.py").write_text(source)
    patch.setenv("EVE_PLUGINS", str(folder / "own-book.py"))
    forget()


def with_decoder(body):
    return f"{SOURCE}\n_decode = Codebook.decode\ndef _other(*given):\n    {body}\nCodebook.decode = _other\n"


@pytest.fixture(autouse=True)
def no_plugin_left():
    yield
    forget()


@pytest.fixture(scope="module")
def whole(tiny_model, tmp_path_factory, publish):
    """A study with a single-file plugin, released with all that can be included."""
    folder = tmp_path_factory.mktemp("whole")
    store = Store(folder / "store")
    with pytest.MonkeyPatch.context() as patch:
        use(patch, folder, SOURCE)
        ref = eve_runner.run(studies.spec(tiny_model("gpt2"), folder, STUDY), store=store).ref
        release = publish(store, ref, folder, include_weights=True, include_plugins=True)
    forget()
    receipt = store.load(store.resolve(ref), stored.StudyReceipt)
    result = store.load(receipt.result, stored.StudyResult)
    catalog = store.load(result.catalog, stored.Catalog)
    envelopes = {it.name: store.load(it.envelope, stored.Envelope) for it in catalog.candidates}
    files = {name: store.read_bytes(it.data) for name, it in envelopes.items()}
    return SimpleNamespace(**locals())


def named(checks, name):
    (check,) = (it for it in checks if it.name == name)
    return check


def test_nothing_is_included_by_default(released):
    with ZipFile(released.release.zip) as archive, release_weights(released.release.zip) as folder:
        assert not [it for it in archive.namelist() if it.startswith(("weights/", "plugins/"))]
        assert not list(folder.iterdir())


def test_the_winners_envelopes_and_the_plugin_are_included(whole, monkeypatch, tmp_path):
    expected = {f"{sha256(whole.files[it])}.eeb1": whole.files[it] for it in ("book", "binary")}
    with ZipFile(whole.release.zip) as archive, release_weights(whole.release.zip) as folder:
        assert {it.name: it.read_bytes() for it in folder.iterdir()} == expected
        assert {archive.getinfo(f"weights/{name}").compress_type for name in expected} == {ZIP_STORED}
        assert archive.read("plugins/own-book.py").decode() == SOURCE
    report = verify_file(whole.release.zip)
    assert (report.verdict, named(report.checks, "release plugins").status) == ("verified", "passed")
    assert named(report.checks, "release weights").status == "not-checked" and MODULE not in sys.modules
    use(monkeypatch, tmp_path, SOURCE)
    assert named(verify_file(whole.release.zip).checks, "release weights").status == "passed"
    options = ["--include-weights", "--include-plugins", "--store", whole.store.path, "--json"]
    checked = manual.invoke(["eve", "release", whole.ref, "--check", "-o", whole.release.zip.parent, *options])
    assert (checked.exit_code, json.loads(checked.stdout)["id"]) == (0, whole.release.id)


def test_an_included_file_can_be_lent(whole, tiny_model, store, tmp_path):
    shutil.unpack_archive(whole.release.zip, tmp_path / "unzipped")
    inputs = [tiny_model("gpt2"), *whole.folder.glob("*.txt"), tmp_path / "unzipped/plugins"]
    assert eve_runner.reproduce(whole.release.zip, store=store, inputs=inputs).verdict == "exact"


def test_other_weights_or_source_fail(whole, tmp_path, failures):
    def fault(change, check):
        return failures(verify_file(rewritten(whole.release, tmp_path / "it.zip", change, reindex=True)))[check]

    def adding(data):
        return lambda members: members.update({f"weights/{sha256(data)}.eeb1": data})

    binary, weights = whole.files["binary"], "release weights"
    assert "no winner" in fault(adding(whole.files["binary+sparse@1"]), weights)
    assert "checksum" in fault(adding(binary[:-40] + bytes(40)), weights)
    assert "binary is missing" in fault(lambda members: members.pop(f"weights/{sha256(binary)}.eeb1"), weights)
    assert "own-book.py" in fault(replacing("plugins/", b"def", b"fed"), "release plugins")
    assert "extra.py" in fault(lambda members: members.update({"plugins/extra.py": b""}), "release plugins")


def test_a_plugins_source_is_scanned_for_leaks(tiny_model, store, tmp_path, monkeypatch, publish, failures):
    use(monkeypatch, tmp_path, SOURCE + "# see /home/someone/notes\n")
    ref = eve_runner.run(studies.spec(tiny_model("gpt2"), tmp_path, STUDY | {"repairs": []}), store=store).ref
    assert "leak scan" not in failures(eve_runner.check_release(ref, store=store))
    refused = failures(eve_runner.check_release(ref, store=store, include_plugins=True))
    assert "plugins/own-book.py holds the absolute path /home/someone/notes" in refused["leak scan"]


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (with_decoder("return _decode(*given) * 2"), "is not the code that ran"),
        (with_decoder("raise KeyError"), "is not the code that ran"),
        (with_decoder("import a_library_that_is_absent"), "a_library_that_is_absent"),
        ("import a_library_that_is_absent", "a_library_that_is_absent"),
    ],
    ids=["other weights", "an error", "a lazy import", "an import"],
)
def test_a_changed_plugin_is_not_checked_and_not_released(whole, tmp_path, monkeypatch, failures, source, why):
    use(monkeypatch, tmp_path, source)
    report = verify(whole.store, whole.ref)
    check = named(report.checks, "envelopes")
    assert (report.verdict, check.status) == ("verified", "not-checked") and why in check.detail
    assert why in failures(eve_runner.check_release(whole.ref, store=whole.store))["paid bytes"]


@pytest.mark.parametrize(("name", "source"), [("book", SOURCE), ("binary", "")], ids=["as it ran", "built in"])
def test_a_forged_state_fails_under_the_right_decoder(whole, tmp_path, monkeypatch, name, source):
    use(monkeypatch, tmp_path, source)
    monkeypatch.setitem(code.source_files("eve_plugins"), "a later version", b"")
    with whole.store.transaction() as tx:
        envelope = tx.put_record(replace(whole.envelopes[name], state="0" * 64))
        candidates = [replace(it, envelope=envelope) if it.name == name else it for it in whole.catalog.candidates]
        result = replace(whole.result, catalog=tx.put_record(replace(whole.catalog, candidates=candidates)))
        link = tx.put_record(replace(whole.receipt, result=tx.put_record(result)))
    check = named(check_study(CheckContext(whole.store), link), "envelopes")
    assert (check.status, check.detail) == ("failed", f"the envelope of {name} decodes to other weights than recorded")


def test_a_run_without_its_envelopes_is_not_released(released, store, tmp_path, publish):
    pack(released.store, [released.ref], tmp_path / "public.pack", public=True)
    unpack(store, tmp_path / "public.pack")
    with pytest.raises(eve_runner.ReleaseRefused, match=r"paid bytes: .* is private and not here"):
        publish(store, released.ref, tmp_path)
    assert not (tmp_path / "release").exists()
