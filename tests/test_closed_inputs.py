"""Nothing that a run writes is more readable than the files that it read."""

import os

import pytest
import studies
from experiment.specs import spec

import eve_runner

CAPTURES = [{"id": "c", "site": "residual-post-mlp", "layers": [1], "tokens": {"kind": "prompt-final"}}]


@pytest.fixture(autouse=True)
def _umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def pack_modes(store):
    return {path.stat().st_mode & 0o777 for path in store.path.glob("packs/*")}


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_an_experiment_and_what_follows_from_it_are_as_closed_as_its_prompts(tiny_model, store, tmp_path, mode):
    (prompts := tmp_path / "prompts.csv").write_text("id,text\na,a patient has gout\n")
    prompts.chmod(mode)
    first = eve_runner.run(spec(tiny_model(), inputs=[{"file": str(prompts)}], captures=CAPTURES), store=store)
    eve_runner.reproduce(first.ref, store=store)
    source = {"kind": "capture-from-bundle", "bundle_path": first.ref, "capture_id": "c", "input_id": "a", "layer": 1}
    edit = CAPTURES[0] | {"id": "edit", "operation": {"kind": "replace"}, "source": source}
    eve_runner.run(spec(tiny_model(), "second", interventions=[edit]), store=store)
    assert pack_modes(store) == {mode}


@pytest.mark.parametrize("call", ["run", "try_study"])
def test_a_study_is_as_closed_as_its_corpus(tiny_model, store, tmp_path, call):
    table = studies.spec(tiny_model(), tmp_path, {"repairs": []})
    (tmp_path / "train.txt").chmod(0o600)
    getattr(eve_runner, call)(table, store=store)
    assert pack_modes(store) == {0o600}


def test_a_worker_writes_as_closed_as_its_run(tiny_model, store, tmp_path):
    distributed = pytest.importorskip("distributed")
    (prompts := tmp_path / "prompts.csv").write_text("id,text\na,a patient has gout\n")
    prompts.chmod(0o600)
    table = spec(tiny_model(), inputs=[{"file": str(prompts)}], captures=CAPTURES)
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp://", **local) as cluster:
        eve_runner.run(table, store=store, cluster=cluster.scheduler_address)
    assert pack_modes(store) == {0o600}
