"""Litter, killed commands and full disks."""

import errno
import os
import subprocess
import sys
import zipfile
from itertools import count

import pytest
from store.disk import at_write
from store.samples import failed, noise, put_note, read_folder, remember, write_folder

import eve_store as eve
from eve_store import Store
from eve_store.command import _message
from eve_store.write.store_files import FOLDERS

pytestmark = pytest.mark.usefixtures("unsynced")


def litter(folder, content):
    write_folder(folder, dict.fromkeys(["Thumbs.db", "desktop.ini", ".DS_Store", "._data", "@eaDir/x@Syno"], content))
    (folder / "Thumbs.db:encryptable").write_bytes(content)
    (folder / "lost+found").mkdir()


@pytest.mark.parametrize("content", [b"", b"[.ShellClassInfo]\r\n"])
def test_litter_in_any_folder_of_a_store_is_ignored(store, content):
    litter(store.path, content)
    put_note(store, "kept", b"kept")
    put_note(store, "garbage", b"garbage")
    remember(store, "key", b"cached")
    for folder in FOLDERS:
        litter(store.path / folder, content)
    store = Store(store.path)
    eve.drop(store, "garbage")
    assert ((freed := eve.gc(store, wait=0)).objects, freed.deferred) == (2, [])
    assert store.refs.names() == ["kept"] and not failed(eve.verify_all(store))
    assert not eve.repair(store).found and eve.du(store).memo_entries == 1
    assert eve.gc(store, forget_memo=True).memo_entries == 1


def test_a_ref_may_have_a_name_that_litter_has(store):
    link = put_note(store, "desktop.ini", b"kept")
    litter(store.path / "dropped", b"[.ShellClassInfo]")
    eve.gc(store)
    assert store.refs.names() == ["desktop.ini"] and store.has_all(link)
    eve.drop(store, "desktop.ini")
    assert not store.refs.names() and eve.gc(store).objects == 2


@pytest.mark.parametrize("command", ["checkout(store, 'data', 'work/out')", "pack(store, ['data'], 'work/out')"])
def test_what_a_killed_command_left_is_not_added_and_goes_with_the_next(store, tmp_path, command):
    eve.add(store, work := write_folder(tmp_path / "work", {"f": b"data", ".tmp-mine": b"mine"}), "data")
    script = "import os, eve_store as eve; store = eve.Store('store'); os.pwrite = lambda *_: os._exit(9); eve."
    assert subprocess.run([sys.executable, "-c", script + command]).returncode == 9
    assert len(list(work.iterdir())) == 3
    assert not eve.add(store, work, "data").created
    with eve.staged_directory(work / "live") as live:
        eval("eve." + command)
        assert live.exists()
    assert {path.name for path in work.iterdir()} == {"f", ".tmp-mine", "out", "live"}
    assert read_folder(work)[".tmp-mine"] == b"mine"


WRITERS = {
    "add": lambda store, path: eve.add(Store(path), "source", "data"),
    "checkout": lambda store, path: eve.checkout(store, "data", path),
    "pack": lambda store, path: eve.pack(store, ["data"], path),
    "push": lambda store, path: eve.push(store, path, ["data"], public=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_is_named(store, tmp_path, name):
    def no_room():
        if reached[0][0] in ("pwrite", "fsync"):  # The system names the file in any other call.
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    eve.add(store, write_folder(tmp_path / "source", {"small": b"x", "large": noise(200_000)}), "data")
    messages = []
    for number in count():
        (disk := tmp_path / str(number)).mkdir()
        try:
            with at_write(number, no_room) as reached:
                WRITERS[name](store, disk / "out")
        except OSError as error:
            messages.append(_message(error))
            assert messages[-1].startswith(str(disk))
        if not reached:
            break
    assert messages


def test_a_folder_with_only_a_desktops_files_counts_as_empty(store, tmp_path):
    eve.add(store, write_folder(tmp_path / "source", {"f": b"data", "Thumbs.db": b"stored"}), "data")
    out = write_folder(tmp_path / "out", {".DS_Store": b"view", "Thumbs.db": b"cache", ".mine": b"mine"})
    with pytest.raises(eve.InvalidInput, match="not an empty folder"):
        eve.checkout(store, "data", out)
    (out / ".mine").unlink()
    eve.checkout(store, "data", out)
    assert read_folder(out) == {"f": b"data", "Thumbs.db": b"stored", ".DS_Store": b"view"}


def test_unpacking_a_release_names_the_remedy(store, tmp_path):
    with zipfile.ZipFile(tmp_path / "release.zip", "w") as archive:
        archive.writestr("run.pack", b"")
    with pytest.raises(eve.InvalidInput, match=r"unzip it and unpack the run\.pack"):
        eve.unpack(store, tmp_path / "release.zip")
