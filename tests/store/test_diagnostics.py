"""What the commands say on standard error: debug lines when asked, and progress on a terminal."""

import logging

import pytest
from click.testing import CliRunner
from store.samples import blob, damage, noise, write_folder

import eve_runner.cli
import eve_store as eve
from eve_store import Store, progress
from eve_store.cli import main

pytestmark = pytest.mark.usefixtures("unsynced")


def stderr(*arguments, command=main):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).stderr


def test_verbose_logs_once_before_or_after_the_subcommand_and_only_then(tmp_path):
    eve.add(store := Store(".eve"), write_folder(tmp_path / "source", {"f": b"leaf"}), "data")
    assert "remote lacks 2 of 2" in stderr("-v", "push", "remote", "--everything")
    assert "fetching 1 object" in stderr("pull", "remote", "--store", "other", "--verbose")
    assert stderr("-v", "gc", "-v").count("eve_store.maintenance.gc: 2 object(s) are live") == 1
    damage(store, blob(b"leaf"))
    assert "salvaging packs/" in stderr("repair", "--from", "other", "-v")
    assert stderr("gc") == "" and not logging.getLogger("eve_store").isEnabledFor(logging.DEBUG)


def test_verbose_covers_the_runner_and_the_plugins_but_no_other_library(monkeypatch):
    def log(**_):
        for name in ("eve_runner.graph", "eve_plugins.registry", "botocore"):
            logging.getLogger(name).debug("from \x1b%s", name)

    monkeypatch.setattr(eve_runner.cli.main.commands["validate"], "callback", log)
    lines = stderr("validate", __file__, "-v", command=eve_runner.cli.main).splitlines()
    assert [line.split()[-1] for line in lines] == ["\\x1beve_runner.graph", "\\x1beve_plugins.registry"]


def test_a_long_command_shows_progress_only_on_a_terminal(tmp_path, monkeypatch, capsys):
    write_folder(tmp_path / "source", {"f": noise(200_000)})
    commands = {
        "adding": "add source --ref data",
        "checking:": "verify data",
        "checking out": "checkout data out",
        "packing": "pack data -o pack",
        "pushing": "push remote --everything",
        "fetching": "pull remote --store other",
    }
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    assert stderr("add", "source", "--ref", "piped", "--public") == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    for label, line in commands.items():
        main(line.split(), standalone_mode=False)
        assert label in capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY_SECONDS", 3600)
    main(["verify", "data"], standalone_mode=False)
    assert capsys.readouterr().err == ""
