"""What a public pack costs as the rest of the store grows: python benchmarks/leak_scan.py [--refs N]

The figures are CPU seconds, the least of five rounds. The first scan of a store, which reads every ref, is apart.
"""

import argparse
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from store_timing import folder_bytes, make_small_files, target

from eve_store import Publication, Store, add, pack
from eve_store.objects.directories import DirectoryEntry, build_directory
from eve_store.transfer.leaks import refuse_leaks
from eve_store.transfer.selection import TransferSet

FILES_A_REF, FILE_BYTES = 10, 3000


def add_private(store: Store, numbers: range, file_bytes: int = FILE_BYTES) -> None:
    """What `add` stores, without the detour of files, and spared its syncs."""
    with mock.patch.object(os, "fsync", lambda fd: None), store.transaction() as transaction:
        for number in numbers:
            generator = random.Random(number + 1)
            links = [transaction.put_blob(generator.randbytes(file_bytes), True) for _ in range(FILES_A_REF)]
            entries = [DirectoryEntry(str(at), link, link.size) for at, link in enumerate(links)]
            transaction.create_ref(f"private/{number}", build_directory(entries, transaction.put_whole)[0])


def cpu_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def scan(path: Path, ref: str) -> float:
    store = Store(path)
    selection = TransferSet(store, store.refs.entries(ref), public=True)
    publication = Publication(store, selection.refs, tuple(selection.links))
    return cpu_seconds(lambda: refuse_leaks(publication, selection.path_of))


def whole_pack(path: Path, ref: str) -> float:
    (out := path.with_name("out.pack")).unlink(missing_ok=True)
    return cpu_seconds(lambda: pack(Store(path), [ref], out, public=True))


def measure(folder: Path, name: str, refs: int, file_bytes: int) -> float:
    store = Store(folder / name)
    for ref in ("small", "large"):
        add(store, folder / ref, ref, public=True)
    add_private(store, range(refs), file_bytes)
    first, again = scan(store.path, "small"), []
    for number in range(refs, refs + 5):  # as in use, the store has gained a ref since the last scan
        add_private(store, range(number, number + 1), file_bytes)
        again.append((scan(store.path, "small"), whole_pack(store.path, "small"), scan(store.path, "large")))
    small, packing, large = map(min, zip(*again, strict=True))
    size = folder_bytes(store.path) / 1e6
    print(f"{name:12}{refs:8,}{size:8,.0f}{first:12.3f}{small:14.3f}{packing:12.3f}{large:15.3f}", flush=True)
    return small


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refs", type=int, default=1000, help="private refs in the smallest store")
    refs = parser.parse_args().refs
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_small_files(folder / "small", 1000)
        make_small_files(folder / "large", 10_000, 3001)
        add(Store(folder / "warm"), folder / "small", "small", public=True)
        scan(folder / "warm", "small")  # so that no figure pays for imports
        print("store           refs      MB  first scan   1,000 files  their pack   10,000 files")
        base = measure(folder, "base", refs, FILE_BYTES)
        ratios = {
            "bytes": measure(folder, "10x bytes", refs, 22 * FILE_BYTES) / base,
            "refs": measure(folder, "10x refs", 10 * refs, 7 * FILE_BYTES // 3) / base,
        }
    for grown, ratio in ratios.items():
        target(f"the scan at ten times the {grown}, against the base, at most 1.25", ratio, lambda it: it <= 1.25)


if __name__ == "__main__":
    main()
