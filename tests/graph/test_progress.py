import subprocess
import sys

import pytest

from eve_runner.graph import progress


def show(shown):
    meter = progress.Progress(shown)
    meter.expect({"first": 1.0, "second": 2.0, "third": 1.0})
    meter.update("first", 0.0)
    meter.finish("first", computed=True)
    meter.update("second", 0.5)
    meter.say("halfway")
    meter.close()


def test_a_log_gets_a_plain_line_now_and_then(capsys, monkeypatch):
    show(True)
    out, err = capsys.readouterr()
    assert out == "" and [line.partition(" [")[0] for line in err.split("\n")] == ["  0% first", "halfway", ""]
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.0)
    show(True)
    assert "\n 50% second [" in capsys.readouterr().err


@pytest.mark.parametrize("shown", [True, False])
def test_a_terminal_gets_a_bar_that_is_cleared(capsys, monkeypatch, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_REDRAWS", 0.0)
    show(shown)
    out, err = capsys.readouterr()
    assert out == "" and ("\r 50%|" in err and err.count("\n") == 1 and err.endswith(" \r") if shown else err == "")


def test_tqdm_is_loaded_only_to_show_something():
    script = "import sys, eve_runner.graph.progress as p; p.Progress(False).update('a', 0); exit('tqdm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
