"""Work for processes that start at the same moment: python racers.py FUNCTION COUNT ARGUMENT..."""

import json
import multiprocessing
import sys
import time
from pathlib import Path

from eve_store import Journal, Record, RefExists, Store, drop, gc, push, repack, verify


class Entry(Record, tag="lab.entry.v1", frozen=True):
    number: int


def put(store, name, data):
    with store.transaction() as transaction:
        transaction.create_ref(name, link := transaction.put_bytes(data))
    return link.id


def create_ref(number, path):
    store = Store(path)
    with store.transaction() as transaction:
        transaction.create_ref("prize", link := transaction.put_record(Entry(number)))
        start.wait()  # Everyone has seen the name free.
    return link.id


def start_stage(number, path):
    store = Store(path)
    with store.transaction() as transaction:
        evidence = transaction.put_record(Entry(0))
    start.wait()
    return Journal(store, "study", "first").start("evaluate", evidence).id


def push_ref(number, folder, remote, name):
    store = Store(Path(folder, str(number)))
    id = put(store, name.format(number), b"%d" % number)
    start.wait()
    push(store, remote, public=False)
    return id


def write_or_collect(number, path):
    """Writers keep storing the few contents that they have just dropped, which gc is then about to delete."""
    store, done = Store(path), Path(path).parent
    put(store, f"ready/{number}", b"")
    start.wait()
    if number >= 3:
        freed = 0
        while len(list(done.glob("done-*"))) < 3:
            freed += gc(store, wait=0.05).objects if number > 3 else repack(store).packs_before
            time.sleep(0.002)
        return freed
    try:
        for round in range(60):
            data = b"%d" % (round % 4) * 1000
            with store.hold():
                with store.transaction() as transaction:
                    transaction.remember(f"{number}/{round}", transaction.put_bytes(data + b"%d" % round))
                put(store, name := f"{number}/{round}", data)
            assert not (failures := verify(store, name).failures), failures
            assert store.read_bytes(store.memo.get(name)) == data + b"%d" % round
            if round < 56:
                drop(store, name)
    finally:
        (done / f"done-{number}").touch()
    return 0


def write_for_ever(number, path):
    for round in range(10**6):
        print(round, put(Store(path), f"kept/{round}", b"%d" % round * 1000), flush=True)


def run(number):
    try:
        return globals()[sys.argv[1]](number, *sys.argv[3:])
    except RefExists:
        return None


if __name__ == "__main__":
    count, context = int(sys.argv[2]), multiprocessing.get_context("fork")
    if count == 1:
        run(0)
    start = context.Barrier(count, timeout=300)
    with context.Pool(count) as pool:
        print(json.dumps(pool.map(run, range(count), chunksize=1)))
