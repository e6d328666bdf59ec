"""Windows and macOS, as far as Linux can stand in for them."""

import errno
import fcntl
import json
import os
import sys
from pathlib import Path

import pytest
import windows
from store import independent
from store.samples import noise, put_note, read_folder, write_folder

import eve_store as eve

FROZEN = Path(__file__).parents[2] / "schemas" / "store" / "v1"
ILLEGAL = ["..\\outside", "c:stream", "NUL", "aux.txt", "com1 .x", "dot.", "space ", "why?", "tab\t", "byte\udcff"]


def test_a_reviewer_on_windows_can_verify_unpack_show_and_check_out(store, tmp_path):
    files = {"lines": b"a\r\nb\n\x1a", "auxiliary/é %.bin": noise(9 << 20), "console": b""}
    eve.add(store, write_folder(tmp_path / "source", files), "data")
    for number, name in enumerate(ILLEGAL):
        eve.add(store, write_folder(tmp_path / f"odd{number}", {name: b"x"}), f"odd{number}")
    eve.pack(store, store.refs.names(), tmp_path / "pack")
    (tmp_path / "out").mkdir()
    commands = [["verify", "pack"], ["unpack", "pack"], ["unpack", FROZEN / "whole.evepack"], ["repack"], ["gc"]]
    commands += [["verify", "--all"], ["show", "data"], ["checkout", "data", "out"], ["cat", "odd2", "NUL"]]
    refused = [["checkout", f"odd{number}", "refused"] for number in range(len(ILLEGAL))]
    results = windows.eve_store(tmp_path, *commands, *refused)
    assert [status for status, _ in results] == [0] * len(commands) + [1] * len(refused)
    assert all("Windows allows no file" in document["error"] for _, document in results[len(commands) :])
    assert read_folder(tmp_path / "out") == files and not (tmp_path / "refused").exists()
    frozen = json.loads((FROZEN / "contents.json").read_bytes())["refs"]
    assert independent.verify_store(tmp_path / "reviewer") == independent.verify_store(store.path) | frozen


@pytest.mark.parametrize("refusal", [None, errno.ENOTSUP, errno.EIO])
def test_a_sync_on_macos_reaches_the_drive(store, monkeypatch, refusal):
    put_note(store, "first")
    full, plain = [], []

    def control(fd, command):
        full.append(command)
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", control)
        patch.setattr(os, "fsync", plain.append)
        if refusal == errno.EIO:
            with pytest.raises(OSError, match="Input/output"):
                put_note(store, "second")
            return
        put_note(store, "second")
    assert (full, len(plain)) == ([51] * 4, 4 if refusal else 0)  # the pack, the ref, and the folder of each
