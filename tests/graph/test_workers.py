"""Real Dask worker processes against the run in one process."""

import os
import shutil
import signal
import threading
from pathlib import Path

import psutil
import pytest
import studies
from distributed import Client, LocalCluster, SchedulerPlugin

import eve_plugins
import eve_runner
from eve_runner import EveError, Refused, SpecError
from eve_runner.graph.dask.client import Workers
from eve_store import verify

LOCAL = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
LOCAL["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}


class Watcher(SchedulerPlugin):
    """Notes what passes through the scheduler, and can kill the worker that is given the nth task."""

    name = "watcher"

    def __init__(self, scheduler, pids, victim=None):
        self.scheduler, self.pids, self.victim = scheduler, pids, victim
        self.given, self.largest, self.killed = [], 0, threading.Event()

    def transition(self, key, start, finish, *_, **__):
        task = self.scheduler.tasks.get(key)
        if finish == "processing":
            self.given.append(task.processing_on.address)
            self.largest = max(self.largest, len(repr(task.run_spec.args)))
            if len(self.given) == self.victim:
                os.kill(self.pids[task.processing_on.address], signal.SIGKILL)
                self.killed.set()


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, **LOCAL) as local:
        yield local


@pytest.fixture
def watch(cluster):
    def start(victim=None):
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(2)
            watcher = Watcher(cluster.scheduler, client.run(os.getpid), victim)
        cluster.scheduler.add_plugin(watcher)
        return watcher

    yield start
    cluster.scheduler.remove_plugin("watcher")


def test_a_study_on_two_workers_has_the_same_result_and_only_ids_travel(cluster, watch, tiny_model, store, tmp_path):
    spec, watcher = studies.spec(tiny_model(), tmp_path), watch()
    run = eve_runner.run(spec, store=store, cluster=cluster.scheduler_address)
    assert run.result == eve_runner.run(spec, store=tmp_path / "alone").result
    assert len(watcher.given) >= run.computed and len(set(watcher.given)) == 2 and watcher.largest < 600
    assert verify(store, run.ref, complete=True).verdict == "verified"


def test_a_refusal_on_a_worker_comes_back_whole(cluster, tiny_model, store, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"not tensors")
    with pytest.raises(SpecError, match="could not load"):
        eve_runner.run(studies.spec(folder, tmp_path), store=store, cluster=cluster.scheduler_address)
    assert store.refs.names() == []


@pytest.mark.parametrize(("kind", "victim"), [("sweep", 2), ("study", 18)])
def test_a_killed_worker_costs_only_its_step(cluster, watch, patching, tiny_model, store, tmp_path, kind, victim):
    spec = patching(tiny_model()) if kind == "sweep" else studies.spec(tiny_model(), tmp_path)
    watcher = watch(victim)
    run = eve_runner.run(spec, store=store, cluster=cluster.scheduler_address)
    assert watcher.killed.is_set() and not any("resume" in name for name in store.refs.names())
    assert run.result == eve_runner.run(spec, store=tmp_path / "alone").result


def test_local_workers_are_private_and_leave_nothing_behind(patching, tiny_model, store, tmp_path, monkeypatch):
    next_done, addresses = Workers.next_done, set()

    def look(workers):
        addresses.add(workers._client.scheduler.address[:4])
        for process in psutil.Process(), *psutil.Process().children():
            addresses.update(it.laddr.ip for it in process.net_connections() if it.status == "LISTEN")
        return next_done(workers)

    monkeypatch.setattr(Workers, "next_done", look)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    spec, environment = patching(tiny_model(), threads=2), dict(os.environ)
    assert eve_runner.run(spec, store=store, workers=1).result == eve_runner.run(spec, store=tmp_path / "alone").result
    assert dict(os.environ) == environment and addresses == {"tls:", "127.0.0.1"}


@pytest.mark.parametrize("difference", ["environment.overrides.MKL_CBWR", "code.eve_plugins"])
def test_an_unlike_worker_is_refused_by_name_before_any_journal(tiny_model, store, tmp_path, monkeypatch, difference):
    with monkeypatch.context() as patch:
        if difference.startswith("code"):
            copy = shutil.copytree(Path(eve_plugins.__file__).parent, tmp_path / "other/eve_plugins")
            (copy / "notes.txt").write_text("one more file")
            patch.syspath_prepend(copy.parent)
        else:
            patch.setenv("MKL_CBWR", "COMPATIBLE")
        local = LocalCluster(n_workers=1, **LOCAL)
    with local, pytest.raises(Refused, match=rf"the worker 0 \(tcp://127.0.0.1:\d+\) is refused: .* {difference}"):
        eve_runner.run(studies.spec(tiny_model(), tmp_path), store=store, cluster=local.scheduler_address)
    assert store.refs.names() == []


def test_a_bad_address_is_one_message(tiny_model, store, tmp_path):
    with pytest.raises(EveError, match="cannot be reached"):
        eve_runner.run(studies.spec(tiny_model(), tmp_path), store=store, cluster="nonsense://127.0.0.1:1")
