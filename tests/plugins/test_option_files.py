"""A file that an option names is pinned by its content, or the family that opens it is stopped."""

import hashlib
import json
import sys
from typing import Literal

import manual
import numpy as np
import pytest
import studies
from safetensors.numpy import save_file

import eve_runner
from eve_plugins import Options, PinnedFile, PluginError, files, installed, use_plugin
from eve_plugins.conformance import check_plugin
from eve_runner import EveError, SpecError
from eve_runner.runs.provenance import Provenance
from eve_runner.runs.recovery import recover_option_files
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import StudyReceipt
from eve_store import Store, open_pack, pack, unpack, verify
from eve_store.read.walk import walk

GAINED = """
import functools, os, pathlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from safetensors import safe_open

from eve_plugins import *
from eve_plugins.quantizers.rtn import Rtn, RtnOptions

class Extra(Options, frozen=True):
    dataset: list[PinnedFile]

class GainedOptions(Options, frozen=True):
    gain: PinnedFile | None = None
    by_name: dict[str, Extra] = {}
    where: list[str] = []

@functools.cache
def read(where):
    return READ

class Gained(Rtn):
    name = "gained"
    options = GainedOptions

    def encode(self, weight, statistics, options):
        pinned = [options.gain, *(it for extra in options.by_name.values() for it in extra.dataset)]
        gains = [float(it.read_text()) for it in pinned if it] + [float(read(it)) for it in options.where]
        return super().encode(weight * np.float32(np.prod(gains)), statistics, RtnOptions(bits=8))

@hookimpl
def eve_quantizers():
    return [Gained()]
"""


@pytest.fixture
def gained(plugin_file, tiny_model, tmp_path):
    """`gained(read, **options)` is the file of a spec whose one base reads a gain from each file."""
    (folder := tmp_path / "specs").mkdir()

    def write(read="1", **options):
        use_plugin(plugin_file(GAINED.replace("READ", read)))
        changes = {"bases": [{"id": "mine", "family": "gained", **options}], "repairs": [], "roles": []}
        return studies.save(studies.spec(tiny_model(), tmp_path / "data", changes), folder / "spec.toml")

    return write


def loss(spec, store):
    return eve_runner.try_study(spec, store=store).candidates[0].development_kl


@pytest.mark.parametrize("options", [{"gain": "gain.txt"}, {"by_name": {"0.down": {"dataset": ["gain.txt"]}}}])
def test_an_edit_of_a_pinned_file_is_a_new_question_and_a_move_is_not(gained, store, options):
    spec = gained(**options)
    (file := spec.with_name("gain.txt")).write_text("1.0")
    first, protocol = loss(spec, store), eve_runner.plan(spec, store=store).protocol
    file.write_text("0.5")
    assert loss(spec, store) > 100 * first and eve_runner.plan(spec, store=store).protocol != protocol
    file.with_name("moved.txt").write_text("1.0")
    spec.write_text(spec.read_text().replace("gain.txt", "moved.txt"))
    assert eve_runner.plan(spec, store=store).protocol == protocol
    assert eve_runner.try_study(spec, store=store).computed == 0


def test_workers_get_the_bytes_that_were_hashed_though_the_file_is_replaced(gained, store, tmp_path, monkeypatch):
    spec = gained(gain="gain.txt")
    (file := spec.with_name("gain.txt")).write_text("1.0")
    alone = loss(spec, tmp_path / "alone")
    monkeypatch.setattr(installed().quantizer("gained").value, "check", lambda *_: file.write_text("0.5"))
    assert eve_runner.try_study(spec, store=store, workers=1).candidates[0].development_kl == alone
    assert file.read_text() == "0.5"


def test_a_run_names_no_path_and_is_repeated_from_an_input_or_an_archive(gained, store, tmp_path, monkeypatch):
    (folder := tmp_path / "my-own-folder").mkdir()
    (folder / "a.txt").write_text("0.75")
    (folder / "b.txt").write_text("1.25")
    spec = gained(gain=str(folder / "a.txt"), by_name={"x/0.y": {"dataset": ["../my-own-folder/b.txt"]}})
    run = eve_runner.run(spec, store=store)
    (base,) = store.load(store.resolve(run.protocol), StudyProtocol).bases
    assert base.method.options["gain"] == {"size": 4, "sha256": hashlib.sha256(b"0.75").hexdigest()}
    pack(store, [run.ref], tmp_path / "public.evepack", public=True)
    with open_pack(tmp_path / "public.evepack") as public:
        records = [it.data for it in walk(public, [public.resolve(run.ref)]) if it.data and not it.link.private]
    assert any(b"b.txt" in it for it in records) and not any(b"my-own-folder" in it for it in records)
    eve_runner.write_archive(run.ref, tmp_path / "all.evepack", store=store)

    moved = folder.rename(tmp_path / "moved")
    monkeypatch.setattr(files, "_CONTENTS", {})
    assert verify(store, run.ref).verdict == "verified"
    missing = eve_runner.reproduce(run.ref, store=store)
    assert missing.verdict == "inputs-differ" and "bases[0].gain: no path holds a.txt" in str(missing.reasons)
    inputs = [(moved / "a.txt").rename(tmp_path / "renamed"), moved]
    with pytest.raises(PluginError, match="not at hand"):
        base.method.load("quantizer")[1].gain.read_bytes()
    provenance = store.load(store.load(store.resolve(run.ref), StudyReceipt).provenance, Provenance)
    recover_option_files(store, provenance, inputs)
    assert base.method.load("quantizer")[1].gain.read_bytes() == b"0.75"
    assert eve_runner.reproduce(run.ref, store=store, inputs=inputs).verdict == "exact"
    unpack(Store(tmp_path / "other"), tmp_path / "all.evepack")
    assert eve_runner.reproduce(run.ref, store=tmp_path / "other").verdict == "exact"


@pytest.mark.parametrize(
    ("options", "field", "message"),
    [
        ({"gain": "absent.txt"}, "bases[0].gain", "absent.txt is not a file"),
        ({"gain": {"size": 1, "sha256": "0"}}, "bases[0].gain", "give its path as a string"),
        ({"by_name": {"0": {"dataset": ["."]}}}, "bases[0].by_name['0'].dataset[0]", "is not a file"),
    ],
)
def test_a_bad_file_is_named_by_its_option(gained, store, options, field, message):
    with pytest.raises(SpecError, match=message) as caught:
        eve_runner.plan(gained(**options), store=store)
    assert caught.value.field == field


def test_files_are_found_wherever_a_type_can_hold_one():
    class Plain(Options, frozen=True, tag="plain"):
        at: str

    class Filed(Options, frozen=True, tag="filed"):
        at: PinnedFile

    class Nested(Options, frozen=True, rename={"pair": "the-pair"}):
        either: list[PinnedFile | Literal["none"]]
        pair: tuple[str, PinnedFile]
        kinds: list[Plain | Filed]

    kinds = [{"type": "plain", "at": "d"}, {"type": "filed", "at": "e"}]
    found = files.file_paths({"either": ["none", "a"], "the-pair": ["b", "c"], "kinds": kinds}, Nested)
    assert found == {"either[1]": "a", "the-pair[1]": "c", "kinds[1].at": "e"}


NATIVE = "safe_open(where, 'np').get_tensor('gain')[0]"
LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports what a library opens by itself")


@pytest.mark.parametrize(
    ("read", "where"),
    [
        ("np.loadtxt(where)", "{folder}/gain.txt"),
        ("pathlib.Path(where).read_text()", "gain.txt"),
        ("np.loadtxt(where + '.txt')", "gain"),
        ("np.loadtxt(where % 3)", "tables/%d.txt"),
        ("np.loadtxt(os.path.join(where, '3.txt'))", "tables"),
        ("np.loadtxt(pathlib.Path(__file__).parent / 'tables' / where)", "3.txt"),
        ("pathlib.Path(where).read_text()", "absent.txt"),
        pytest.param(NATIVE, "tables/gain.safetensors", marks=LINUX),
        pytest.param(NATIVE.replace("where", "where + '/gain.safetensors'"), "tables", marks=LINUX),
    ],
)
def test_a_family_that_opens_what_a_plain_string_names_is_stopped(gained, store, tmp_path, monkeypatch, read, where):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tables").mkdir()
    for name in ("gain.txt", "tables/3.txt"):
        (tmp_path / name).write_text("1")
    save_file({"gain": np.ones(1)}, tmp_path / "tables/gain.safetensors")
    spec = gained(read, where=[where.format(folder=tmp_path)])
    for _ in range(2):  # the second time, it has what it read in memory
        with pytest.raises(EveError, match=r"its option `where\[0\]` names as a plain string.*eve_plugins.PinnedFile"):
            eve_runner.try_study(spec, store=store)


@pytest.mark.parametrize(
    ("read", "where"),
    [
        ("np.loadtxt(os.path.expandvars(where))", "$BOOKS/gain.txt"),
        ("np.loadtxt(where.split(':')[0])", "gain.txt:key"),
        ("np.loadtxt(where.split(',')[1])", "other.txt,gain.txt"),
        ("open('gain.txt', 'r+').read()", "unrelated"),
        ("ThreadPoolExecutor().submit(lambda: np.loadtxt('gain.txt')).result()", ""),
    ],
)
def test_a_family_that_reads_any_other_file_is_stopped(gained, store, tmp_path, monkeypatch, read, where):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BOOKS", str(tmp_path))
    (tmp_path / "gain.txt").write_text("1")
    spec = gained(read, where=[where])
    for _ in range(2):
        with pytest.raises(EveError, match=r"gain.txt, which is neither pinned nor part of its package.*PinnedFile"):
            eve_runner.try_study(spec, store=store)


BUSY = """
import importlib.metadata, os, pathlib, subprocess, tempfile

from eve_plugins import *

class Busy(Operation):
    name = "busy"

    def apply(self, rows, source, original, options):
        import reads_at_import

        importlib.metadata.version("eve")
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile(), open("log.txt", "a"):
            os.mkdir(f"{folder}/inner")
            subprocess.run(["cp", __file__, f"{folder}/inner/made"], check=True)
            pathlib.Path(folder, "inner/made").read_text()
        pathlib.Path("scratch.txt").write_text("1")
        return rows * float(pathlib.Path("scratch.txt").read_text())

@hookimpl
def eve_operations():
    return [Busy()]
"""


@LINUX
def test_imports_logs_and_a_plugins_own_scratch_files_are_left_alone(plugin_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "settings.txt").write_text("")
    (tmp_path / "reads_at_import.py").write_text("open('settings.txt').close()")
    use_plugin(plugin_file(BUSY))
    conformance = check_plugin("busy")
    assert conformance.passed, conformance.text()


def test_the_memo_does_not_hide_a_file_that_has_appeared(gained, store, tmp_path):
    spec = gained("np.loadtxt(where) if os.path.exists(where) else 1", where=[str(tmp_path / "gain.txt")])
    loss(spec, store)
    (tmp_path / "gain.txt").write_text("0.5")
    sys.modules["eve_local_mine"].read.cache_clear()
    with pytest.raises(EveError, match="names as a plain string"):
        loss(spec, store)


def test_a_string_that_only_happens_to_name_a_file_is_left_alone(gained, store, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = gained(where=["data/train.txt", "data", "store", "model", "numpy", ".", "/", "", "~x", str(tiny_model())])
    assert loss(spec, store) < 1e-3
    assert eve_runner.try_study(spec, store=store).computed == 0


def test_the_kit_pins_files_and_finds_the_unpinned(gained, tmp_path, monkeypatch):
    gained("np.loadtxt(where)")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gain.txt").write_text("1")
    outcome = manual.invoke(["eve", "plugins", "check", "gained", "--option", 'gain="gain.txt"', "--json"])
    assert json.loads(outcome.stdout)["passed"]
    findings = check_plugin("gained", {"where": ["gain.txt"]}).findings
    assert [it.check for it in findings if it.problem] == ["only pinned files"]


OTHER_KINDS = """
import numpy as np

from eve_plugins import *
from eve_plugins.quantizers.rtn import Rtn, RtnOptions
from eve_plugins.repairs.scales import Scales, ScalesOptions

class FileOptions(Options, frozen=True):
    file: PinnedFile
    at: str = ""
    where: str = ""

def number(options, at):
    return float(np.loadtxt(options.where if options.at == at else options.file.open()))

class Shared(GroupQuantizer, Rescalable):
    name, options = "shared", FileOptions
    scale_groups, rescale = Rtn().scale_groups, Rtn().rescale

    def wants(self, options):
        return () if number(options, "wants") else self.needs

    def check(self, shape, options):
        number(options, "check")

    def budget(self, weights, options):
        return int(4 * weights * number(options, "budget"))

    def survey(self, weight, statistics, options):
        return np.float32(number(options, "survey"))

    def tables(self, surveys, options):
        return np.float32(number(options, "tables")).tobytes()

    def encode(self, weight, statistics, options, group):
        return Rtn().encode(weight / number(options, "encode"), {}, RtnOptions())

    def decode(self, frame, tables):
        return Rtn().decode(frame) * np.frombuffer(tables, np.float32)

class Reaching(Scales):
    name, options = "reaching", FileOptions

    def initialize(self, base, statistics, options, rng):
        return super().initialize(base, statistics, ScalesOptions(number(options, "initialize") / 10), rng)

@hookimpl
def eve_quantizers():
    return [Shared()]

@hookimpl
def eve_repairs():
    return [Reaching()]
"""


@pytest.mark.parametrize("at", ["nowhere", "wants", "check", "budget", "survey", "tables", "encode", "initialize"])
def test_every_call_that_is_given_options_gets_its_file_and_is_watched(plugin_file, tiny_model, store, tmp_path, at):
    use_plugin(plugin_file(OTHER_KINDS))
    (file := tmp_path / "two.txt").write_text("2")
    options = {"file": str(file), "where": str(file), "at": at}
    repairs = [{"id": "r", "family": "reaching", "epochs": 1, **options}]
    changes = {"bases": [{"id": "b", "family": "shared", **options}], "repairs": repairs, "roles": []}
    spec = studies.spec(tiny_model(), tmp_path, changes)
    if at == "nowhere":
        bare, _, trained = eve_runner.try_study(spec, store=store).candidates
        assert trained.train_kl < bare.train_kl < 0.01
    else:
        with pytest.raises((EveError, PluginError), match="its option `where` names as a plain string"):
            eve_runner.try_study(spec, store=store)
