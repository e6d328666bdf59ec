"""The `eve` command: its JSON, its exit status, and ordinary mistakes."""

import http.server
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest
import studies
from distributed import LocalCluster
from manual import blocks, invoke

from eve_runner.cli import main

EVE = [sys.executable, "-m", "eve_runner.cli"]
REF = "runs/small/original"


@pytest.fixture(scope="module")
def project(tiny_model, tmp_path_factory):
    """A folder in which the small study has been run by the command."""
    folder = tmp_path_factory.mktemp("mon projet été")
    studies.save(studies.spec(tiny_model(), folder, {"data.fresh.path": "test.txt"}), folder / "small.toml")
    outcome = invoke(["eve", "run", folder / "small.toml", "--store", folder / ".eve", "--json"])
    (folder / "run.json").write_text(outcome.stdout)
    return folder


@pytest.fixture
def inside(project, monkeypatch):
    monkeypatch.delenv("EVE_STORE", raising=False)
    monkeypatch.chdir(project)


def answer(line):
    outcome = invoke(f"{line} --json")
    assert outcome.exit_code == 0, outcome.output
    assert invoke(line).stdout.strip()
    return json.loads(outcome.stdout)


def test_the_promised_json_keys(inside, project, tiny_model):
    run = json.loads((project / "run.json").read_text())
    assert (run["ref"], run["reused"]) == (REF, 0) and {"protocol", "result", "computed"} <= run.keys()
    inspection = answer("eve inspect small")
    assert inspection["teacher"]["fresh_nll"] > 0 and inspection["roles"] == {"primary": "scalar2", "extreme": "binary"}
    keys = "name bytes bits_per_weight train_kl development_kl admitted alias_of fresh_nll fresh_kl"
    assert set(keys.split()) <= inspection["candidates"][0].keys()
    assert (
        answer(f"eve compare {REF} {run['receipt'][:10]}").items()
        >= {"same_protocol": True, "same_result": True}.items()
    )
    assert answer(f"eve tokenize --model {tiny_model()} --text abc")["count"] == 3
    assert answer(f"eve tokenize --model {tiny_model()} --data test.txt --start 5 --tokens 7")["count"] == 7
    assert answer("eve audit small")["passed"]
    assert {step["cached"] for step in answer("eve plan small.toml")["steps"]} == {True}
    assert answer("eve try small.toml")["computed"] == 0
    assert "demo" in [example["name"] for example in answer("eve example")["examples"]]
    assert "scalar" in json.dumps(answer("eve plugins"))


def test_exported_records_hash_to_their_ids(inside, project, tmp_path):
    assert invoke(["eve", "export", REF, tmp_path / "records"]).exit_code == 0
    digest = subprocess.check_output(["sha256sum", tmp_path / "records/result.json"], text=True).split()[0]
    assert digest == json.loads((project / "run.json").read_text())["result"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("eve run absent.toml", 1, "absent.toml: No such file"),
        ("eve run .", 1, "Is a directory"),
        ("eve run test.txt", 1, "<toml>"),
        ("eve run small.toml --until freze", 1, "did you mean 'freeze'"),
        ("eve run small.toml --replication ''", 1, "cannot be empty"),
        ("eve run small.toml --freeze-id abc", 1, "not the announced"),
        ("eve run small.toml --workers 0", 2, "--workers"),
        ("eve run small.toml --workers 2 --cluster x", 1, "either --workers"),
        ("eve inspect smal", 1, "smal"),
        ("eve inspect journals/small/original/audit/start", 1, "is not a run"),
        ("eve inspect small --against scalar", 1, "did you mean 'scalar2'"),
        ("eve export small . --candidate binary", 1, "not an empty folder"),
        ("eve reproduce small --input absent", 1, "does not exist"),
        ("eve example dmo", 1, "did you mean 'demo'"),
        ("eve tokenize --model ./absent --text a", 1, "does not exist"),
        ("eve tokenize --model x", 2, "give either"),
    ],
)
def test_a_mistake_ends_in_one_message(inside, line, status, message):
    outcome = invoke(f"{line} --json")
    assert outcome.exit_code == status and message in json.loads(outcome.stdout)["error"]


def test_no_command_that_needs_no_model_imports_torch(project, tiny_model, tmp_path, monkeypatch):
    monkeypatch.delenv("EVE_STORE", raising=False)
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy"))
    lines = [
        *("example", "plugins", "plugins check binary", "validate small.toml", "plan small.toml"),
        *("run small.toml", "try small.toml"),  # which find everything done
        *(f"inspect {REF}", f"compare {REF} {REF}", f"export {REF} out", f"report {REF}", f"archive {REF}"),
        *(f"attest {REF} --tests true", f"attest {REF} --pdf report/report.pdf --reviewer test"),
        *(f"release {REF} -o release", f"export {REF} small --candidate primary --format eeb1"),
        *(f"tokenize --model {tiny_model()} {what}" for what in ("--text a", "--data test.txt")),
    ]
    assert main.commands.keys() - {line.split()[0] for line in lines} == {"audit", "reproduce"}
    script = """if True:
        import sys
        from eve_runner.cli import main
        for line in sys.argv[1:]:
            assert not main(line.split(), standalone_mode=False), line
            assert "torch" not in sys.modules, line
    """
    subprocess.run([sys.executable, "-c", script, *lines], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model.path = "C:\\Users"', r'model.path = "C:\\Users"'),
        ('model.path =\xa0"x"', r"=\xa0"),
        ('model.id = "x"\n[inputs]\ntext = "x"', "inputs: is a list; give each of its tables a heading in double"),
        ('model.id = "./folder"\ninputs = [{id = "a", text = "x"}]', "give a folder as `path`"),
        ('model.path = "lab/model"\ninputs = [{id = "a", text = "x"}]', "on the Hub is given as `id`"),
    ],
)
def test_a_slip_in_a_spec_is_shown(tmp_path, text, message):
    (tmp_path / "spec.toml").write_text(f'schema = "eve.experiment.v1"\nexperiment.name = "a"\n{text}\n')
    assert message in invoke(["eve", "plan", tmp_path / "spec.toml", "--store", tmp_path / "store"]).stderr


def test_a_plugin_in_a_file_runs_on_a_cluster_that_started_without_it(tiny_model, tmp_path):
    plugin = tmp_path / "ternary.py"
    plugin.write_text(blocks("docs/plugins.md")[0][1])
    changes = {"bases": [{"id": "mine", "family": "ternary"}], "repairs": [], "roles": []}
    spec = studies.save(studies.spec(tiny_model(), tmp_path, changes), tmp_path / "spec.toml")

    def run(store, *more):
        command = [*EVE, "run", spec, "--plugin", plugin, "--store", tmp_path / store, "--json", *more]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)

    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=1, silence_logs=50, **local) as cluster:
        assert run("there", "--cluster", cluster.scheduler_address)["result"] == run("here")["result"]
        plugin.write_text(plugin.read_text() + "# an edit that the worker has not imported\n")
        assert "code.eve_local_ternary" in run("edited", "--cluster", cluster.scheduler_address)["error"]


def test_a_closed_pipe_is_silent(inside):
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*EVE, "inspect", REF], stdout=writer, stderr=subprocess.PIPE).stderr == b""
    os.close(writer)


@pytest.mark.parametrize("options", [[], ["--workers", "1"]])
def test_an_interrupt_is_one_line(tiny_model, store, tmp_path, options):
    spec = studies.save(studies.spec(tiny_model(), tmp_path, {"repairs[0].epochs": 200}), tmp_path / "spec.toml")
    child = subprocess.Popen(
        # As the installed script starts it. Under `-m`, an interrupt inside `exec` makes Python end by the signal.
        [sys.executable, "-c", "from eve_runner.cli import run; run()", "run", spec, "--store", store.path, *options],
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    )
    while child.poll() is None and not store.refs.names("journals/small/original/repairs/"):
        time.sleep(0.01)
    os.killpg(child.pid, signal.SIGINT)  # as a terminal does
    said = [line for line in child.stderr.read().splitlines() if not re.match(r" *\d+% ", line)]
    assert (said, child.wait()) == (["error: interrupted"], 130)


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(403, "GatedRepo", "gated"), (404, "RepoNotFound", "Not Found"), (None, "", "connection")],
)
def test_a_model_that_cannot_be_fetched_is_one_message(tiny_model, tmp_path, status, code, message):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    spec = studies.save(studies.spec(tiny_model(), tmp_path, {"model": {"id": "lab/model"}}), tmp_path / "spec.toml")
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        environment = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        if status:
            threading.Thread(target=server.serve_forever, daemon=True).start()
        else:
            server.server_close()
        command = [*EVE, "run", spec, "--store", tmp_path / "store"]
        outcome = subprocess.run(command, env=environment, capture_output=True, text=True)
        if status:
            server.shutdown()
    assert outcome.returncode == 1 and outcome.stderr.startswith("error: model.id: could not load 'lab/model'")
    assert message in outcome.stderr and outcome.stderr.count("\n") == 1
