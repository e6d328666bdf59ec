"""Small things to store, and ways to damage or forge them."""

import hashlib
import os
import random
import shutil
from pathlib import Path

import numpy as np

from eve_store import Journal, Link, Record, Ref, canonical
from eve_store.packs.packfile import FRAME, PackWriter
from eve_store.read.pack_view import Manifest

SECRET = b"the private weights of a model"


class Note(Record, tag="lab.note.v1", frozen=True):
    text: str
    links: tuple[Link, ...] = ()


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def write_folder(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def read_folder(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def copy_over(source, destination):
    """What `rsync -a` does: nothing is deleted."""
    return shutil.copytree(source, destination, dirs_exist_ok=True)


def put_note(store, name, *blobs, private=()):
    """A ref to a note that links to blobs."""
    with store.transaction() as transaction:
        links = [*map(transaction.put_blob, blobs), *(transaction.put_blob(data, True) for data in private)]
        link = transaction.put_record(Note(name, tuple(links)))
        transaction.create_ref(name, link)
    return link


def remember(store, key, data):
    with store.transaction() as transaction:
        link = transaction.put_record(Note(key, (transaction.put_blob(data),)))
        transaction.remember(key, link)
    return link


def put_run(store, name="runs/demo", replication="first"):
    """A ref shaped like a run's: a finished journal, a public tensor, and private content."""
    with store.transaction() as transaction:
        evidence = transaction.put_record(Note("evidence", (transaction.put_bytes(SECRET, [10]).as_private(),)))
        scores = transaction.put_array(np.arange(6, dtype=np.float32).reshape(2, 3))
    journal = Journal(store, "Demo", replication)
    journal.start("fit", evidence)
    journal.resume("fit", evidence)
    result = journal.finish("fit", evidence)
    with store.transaction() as transaction:
        link = transaction.put_record(Note("receipt", (result, scores)))
        transaction.create_ref(name, link)
    return link


def blob(data):
    return Link(hashlib.sha256(data).hexdigest(), "blob", len(data))


def record(data):
    return Link(hashlib.sha256(data).hexdigest(), "record", len(data))


def flip(path, offset, mask=1):
    with Path(path).open("r+b") as file:
        offset %= os.fstat(file.fileno()).st_size
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ mask]), offset)


def place(store, link):
    """The file and offset of an object's only copy."""
    store.packs.refresh()
    copies = [(store.path / store.packs.label(pack), at) for pack, at in store.packs.copies(bytes.fromhex(link.id))]
    ((path, offset),) = [(path, at) for path, at in copies if path.exists()]
    return path, offset + FRAME.size


def damage(store, link):
    flip(*place(store, link))


def forge_pack(path, target, *others, name="forged", withheld=False):
    """A pack with sound checksums, whatever its objects say. The first is the record that its ref names."""
    objects = [data if isinstance(data, bytes) else canonical(data) for data in (target, *others)]
    path.unlink(missing_ok=True)
    with PackWriter(path) as writer:
        for data in objects:
            writer.add(hashlib.sha256(data).digest(), data)
        writer.finish(canonical(Manifest((Ref(name, record(objects[0]), "", withheld),), False)))
        writer.file.publish(synced=False)
    return path


def failed(report):
    """The names of the checks that failed."""
    assert (report.verdict == "failed") == bool(report.failures)
    return {check.name for check in report.failures}
