"""How the store grows: python benchmarks/store_scale.py [steps] [history] [trees] [large]"""

import argparse
import os
import random
import tempfile
import time
from array import array
from pathlib import Path
from unittest import mock

from store_timing import EVE_STORE, Contender, make_small_files, plain_copy, race, shell, target

from eve_store import Record, Store

EVE = f"{EVE_STORE} --store eve"
TREES = (20_000, 100_000, 200_000)
LARGE = {"1GB": 239, "10GB": 2390}  # in blocks of 4 MiB


class Output(Record, tag="benchmark.output.v1", frozen=True):
    number: int


def make_history(path: Path, count: int) -> None:
    """A ref and a pack for each transaction. Only the making is spared its syncs, which change no byte."""
    store = Store(path)
    with mock.patch.object(os, "fsync", lambda fd: None):
        for number in range(len(store.refs.names()), count):
            with store.transaction() as transaction:
                transaction.create_ref(f"runs/{number}", transaction.put_record(Output(number)))


def make_weights(path: Path, blocks: int) -> None:
    """Random FP32 weights, stamped so that no two blobs are alike."""
    generator = random.Random(0)
    block = array("f", (generator.gauss(0, 0.02) for _ in range((1 << 20) - 2))).tobytes()
    with path.open("wb") as file:
        file.writelines(piece for _ in range(blocks) for piece in (generator.randbytes(8), block))


def make_inputs(inputs: Path, sections: list[str]) -> None:
    if "history" in sections:
        make_history(inputs / "history-1", 1)
        make_history(inputs / "history-100000", 100_000)
    for count in TREES if "trees" in sections else ():
        if not (inputs / f"tree-{count}").exists():
            make_small_files(inputs / f"tree-{count}", count)
    for name, blocks in LARGE.items() if "large" in sections else ():
        if not (inputs / name).exists():
            make_weights(inputs / name, blocks)


def steps(folder: Path, inputs: Path) -> None:
    store, keys = Store(folder / "eve"), [str(number) for number in range(10_000)]
    start = time.perf_counter()
    for number, key in enumerate(keys):
        store.memo.get(key)
        with store.transaction() as transaction:
            transaction.remember(key, transaction.put_record(Output(number)))
    middle = time.perf_counter()
    outputs = [store.memo.get(key) for key in keys]
    end = time.perf_counter()
    assert all(outputs)
    print(f"\n10,000 steps: {(middle - start) / 10:.3f} ms a miss and its write, {(end - middle) / 10:.3f} ms a hit")


def history(folder: Path, inputs: Path) -> None:
    lines, limits = ("--help", "refs", "show runs/0"), {1: 0.15, 100_000: 0.3}
    commands = {
        (line, count): Contender(f"{line}, after {count:,}", f"{EVE_STORE} --store {inputs}/history-{count} {line}")
        for line in lines
        for count in limits
    }
    floor = Contender("ls of those refs, unsorted", f"ls -U {inputs}/history-100000/refs")
    race("after one transaction and after many", folder, [*commands.values(), floor], 9)
    for count, limit in limits.items():
        slowest = max(commands[line, count].median for line in lines)
        target(f"after {count:,}, each under {limit} s", slowest, lambda seconds, limit=limit: seconds < limit)
    for line in lines:
        ratio = commands[line, 100_000].median / commands[line, 1].median
        target(f"{line} takes at most twice as long", ratio, lambda ratio: ratio <= 2)


def trees(folder: Path, inputs: Path) -> None:
    growth(folder, [inputs / f"tree-{TREES[0]}", inputs / f"tree-{TREES[2]}"], ["add", "verify"])
    tree = inputs / f"tree-{TREES[1]}"
    shell(f"rm -rf eve && {EVE} add {tree} --ref first", folder)
    next(tree.rglob("*.bin")).write_bytes(os.urandom(3000))
    shell(f"{EVE} add {tree} --ref second", folder)
    race("two trees of 100,000 files", folder, [diff := Contender("diff", f"{EVE} diff first second")], 5)
    target("under 0.3 s", diff.median, lambda seconds: seconds < 0.3)


def large(folder: Path, inputs: Path) -> None:
    paths = [inputs / name for name in LARGE]
    peak = max(one.peak_bytes for one in growth(folder, paths, ["copy", "add", "verify", "checkout", "pack"]))
    target("peak memory under 300 MB", peak / 1e6, lambda megabytes: megabytes < 300)


def growth(folder: Path, sources: list[Path], verbs: list[str]) -> list[Contender]:
    """Times the commands on a source and on one ten times its size, and returns the larger's.

    The smaller gets three rounds, since one slow round of it would flatter the ratio.
    """
    results = []
    for source, rounds in zip(sources, (3, 1), strict=True):
        commands = {
            "copy": plain_copy(str(source)),
            "add": Contender("add", f"{EVE} add {source} --ref data", "rm -rf eve out", str(source)),
            "verify": Contender("verify", f"{EVE} verify data", reads="eve"),
            "checkout": Contender("checkout", f"{EVE} checkout data out", reads="eve"),
            "pack": Contender("pack", f"{EVE} pack data -o out", "rm -rf out", "eve"),
        }
        results.append(race(source.name, folder, [commands[verb] for verb in verbs], rounds))
        shell("rm -rf eve out", folder)
    for name in results[0]:
        ratio = results[1][name].median / results[0][name].median
        target(f"{name}: ten times as much takes at most 13 times as long", ratio, lambda ratio: ratio <= 13)
    return list(results[1].values())


def main() -> None:
    sections = {"steps": steps, "history": history, "trees": trees, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure; needs 35 GB")
    parser.add_argument("--inputs", type=Path, help="a folder in which to keep the slow inputs between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as default:
        inputs = (arguments.inputs or Path(default)).absolute()
        inputs.mkdir(parents=True, exist_ok=True)
        make_inputs(inputs, arguments.sections)
        shell(f"{EVE_STORE} --help", Path(default))
        for name in arguments.sections:
            with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
                sections[name](Path(folder), inputs)


if __name__ == "__main__":
    main()
