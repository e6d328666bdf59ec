from importlib.metadata import version
from types import SimpleNamespace

import pytest
import studies

import eve_plugins
import eve_runner
from eve_plugins import PluginError, use_plugin
from eve_plugins.registry import Provided
from eve_runner.graph.libraries import declared_libraries
from eve_runner.hardware import environment
from eve_runner.release.layout import libraries
from eve_runner.spec.reading import read_document
from eve_runner.study.steps.graph import StudyGraph
from eve_runner.study.steps.resolution import resolve
from eve_store import link_to

PLUGIN = """
from eve_plugins import hookimpl
from eve_plugins.quantizers.binary import Binary

class Signs(Binary):
    name = "signs"

@hookimpl
def eve_quantizers():
    return [Signs()]

@hookimpl
def eve_libraries():
    return {libraries!r}
"""


@pytest.fixture
def declaring(tmp_path, monkeypatch):
    monkeypatch.setenv("EVE_PLUGINS", "")

    def use(libraries):
        (file := tmp_path / f"{tmp_path.name}.py").write_text(PLUGIN.format(libraries=libraries))
        use_plugin(file)

    return use


def two_bases(model, folder, family, **options):
    bases = [{"id": "binary", "family": "binary"}, {"id": "other", "family": family, **options}]
    return studies.spec(model, folder, {"bases": bases, "repairs": [], "roles": []})


def test_a_declared_library_is_in_the_keys_of_that_plugins_steps(declaring, tiny_model, store, tmp_path, monkeypatch):
    declaring(["blake3"])
    spec, real = two_bases(tiny_model(), tmp_path / "data", "signs"), environment._version
    listed = libraries(store, store.resolve(eve_runner.run(spec, store=store).ref))
    assert f"blake3=={version('blake3')}\n".encode() in listed and b"constriction" not in listed
    assert all(it.cached for it in eve_runner.plan(spec, store=store).steps)
    monkeypatch.setattr(environment, "_version", lambda name: "99" if name == "blake3" else real(name))
    cached = {it.name for it in eve_runner.plan(spec, store=store).steps if it.cached}
    assert "score/binary" in cached and not any("other" in name for name in cached)


def test_only_the_entropy_familys_steps_are_keyed_on_constriction(tiny_model, tmp_path):
    study = resolve(
        read_document(
            studies.save(two_bases(tiny_model(), tmp_path, "entropy", bits_per_weight=3), tmp_path / "s.toml")
        )
    )
    windows = dict.fromkeys(study.cuts, link_to(study.protocol))
    steps = StudyGraph(study.protocol, study.pinned, study.spec.execution, windows, "").steps
    declaring = {name for name, step in steps.items() if step.libraries == ("constriction",)}
    assert declaring == {name for name in steps if "other" in name} != set()


def test_a_missing_library_is_named_before_any_journal(declaring, tiny_model, store, tmp_path):
    declaring(["no-such-library"])
    with pytest.raises(eve_runner.EveError, match=r"quantizer 'signs' .* 'no-such-library', which is not installed"):
        eve_runner.run(two_bases(tiny_model(), tmp_path / "data", "signs"), store=store)
    assert store.refs.names() == []


def test_a_run_does_without_a_library_that_only_a_format_declares(monkeypatch):
    provided = [Provided("operation", "op", 1, "lab", None), Provided("format", "txt", 1, "lab", None, ("absent",))]
    monkeypatch.setattr(eve_plugins, "installed", lambda: SimpleNamespace(provided=provided))
    assert declared_libraries(["lab"]) == ()
    provided[0] = Provided("operation", "op", 1, "lab", None, ("absent",))
    with pytest.raises(eve_runner.EveError, match=r"^the plugin lab declares the library 'absent'"):
        declared_libraries(["lab"])


def test_one_name_is_no_list(declaring):
    with pytest.raises(PluginError, match="'blake3', which is no list"):
        declaring("blake3")
