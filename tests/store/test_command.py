import base64
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import manual
import pytest
from click.testing import CliRunner
from store.samples import blob, damage, forge_pack, write_folder

import eve_store
from eve_store import Store
from eve_store.cli import main


@pytest.mark.parametrize("page", ["docs/store.md", "docs/remotes.md"])
def test_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    manual.run_page(page, tmp_path)
    assert Store(".eve").refs.names()


@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_the_example_of_every_command_runs(tmp_path, as_json, cli):
    write_folder(tmp_path / "checkpoints", {"config.json": b"{}"})
    cli("add", "checkpoints", "--ref", "models/second", "--public")
    order = "add checkout keygen sign pack unpack verify push pull refs log show cat diff "
    order += "tag drop du repair evict gc repack share"
    assert sorted(order.split()) == sorted(main.commands)
    for name in order.split():
        shown = CliRunner().invoke(main, [name, "--help"]).output
        for line in re.findall(rf"(?m)^ +eve-store ({name}\b.*)$", shown) or ["no example"]:
            result = CliRunner().invoke(main, shlex.split(line) + as_json, catch_exceptions=False)
            assert result.exit_code == 0, line + result.output
            assert result.stdout.startswith("{") or not as_json


def test_the_json_has_the_promised_keys(tmp_path, cli):
    write_folder(tmp_path / "source", {"f": b"\xff\0"})
    id = cli("add", "source", "--ref", "data")["id"]
    assert cli("checkout", "data", "out")["id"] == id
    assert base64.b64decode(cli("cat", "data", "f")["base64"]) == b"\xff\0"
    assert cli("pack", "data", "-o", "pack", "--public")["refs"] == cli("unpack", "pack")["refs"] == ["data"]
    report = cli("verify", "pack")
    assert (report["verdict"], report["withheld"]) == ("verified", 1)
    assert report["checks"] and all({"name", "status", "detail"} <= check.keys() for check in report["checks"])


def test_the_exit_status_tells_refusal_from_usage_from_failure(tmp_path, cli):
    assert "no store" in cli("verify", "--all", status=1)["error"]
    assert "absent: No such file" in cli("add", "absent", "--ref", "data", status=1)["error"]
    assert not list(tmp_path.iterdir())
    cli("add", write_folder(tmp_path / "source", {"f": b"leaf"}), "--ref", "data")
    cli("show", "unknown", status=1)
    assert "no store at" in cli("pack", "data", "-o", "pack", "--without", "./source", status=1)["error"]
    cli("verify", status=2)
    damage(Store(".eve"), blob(b"leaf"))
    assert cli("verify", "data", status=3)["verdict"] == "failed"
    assert cli("repair", status=3)["unrepaired"] == ["data"]


def test_a_strangers_text_cannot_drive_the_terminal(tmp_path):
    forge_pack(tmp_path / "pack", eve_store.Directory(1, 1, {"\x1b[2J": blob(b"x")}, {}, (), {}))
    output = CliRunner().invoke(main, ["verify", "pack"], color=True).output
    assert "\\x1b[2J" in output and "\x1b" not in output


def test_common_commands_load_no_heavy_library(tmp_path):
    write_folder(tmp_path / "source", {"f": b"x"})
    script = """
import sys
from eve_store.cli import main
for line in sys.argv[1:]:
    main(line.split(), standalone_mode=False)
    heavy = {"numpy", "torch", "zstandard", "cryptography", "requests", "botocore", "importlib.metadata", "eve_runner"}
    heavy |= {"tqdm"} if line in ("gc", "du") else {"tqdm", "logging"}
    assert not heavy & sys.modules.keys(), (line, heavy & sys.modules.keys())
"""
    lines = ["--help", "add source --ref a", "refs -l", "show a", "verify a", "diff a a", "checkout a out", "gc", "du"]
    subprocess.run([sys.executable, "-c", script, *lines], check=True, stdout=subprocess.DEVNULL)


def test_every_exported_name_exists_and_no_module_hides_it():
    assert [name for name in eve_store.__all__ if inspect.ismodule(getattr(eve_store, name))] == []


def test_verifying_what_is_neither_a_file_nor_a_ref_says_both(tmp_path):
    result = CliRunner().invoke(main, ["verify", "release.zip", "--store", str(tmp_path)])
    assert "there is no file 'release.zip', and no ref" in result.output
