"""Times `eve report`, `release` and the rest as whole commands, start-up included.

    python benchmarks/reports.py STORE REF [REF...] [--release]

With `--release`, the test and review receipts go into a temporary store of hard links, and say that they are a
benchmark's. A report must take under 3 s.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_SECONDS = 3.0
PROGRAMS = Path(sys.executable).parent


def seconds(store: Path, program: str, *arguments: object) -> float:
    command = [PROGRAMS / program, *map(str, arguments), "--store", store]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def time_release(store: Path, ref: str, pdf: Path, folder: Path) -> None:
    copy = shutil.copytree(store, folder / "store", copy_function=os.link)
    seconds(copy, "eve", "attest", ref, "--tests", "true")
    seconds(copy, "eve", "attest", ref, "--pdf", pdf, "--reviewer", "benchmark (nobody looked)")
    release, archive = folder / "release/release.zip", folder / "archive.pack"
    for file, command in (
        (release, ("eve", "release", ref, "-o", release.parent)),
        (release, ("eve-store", "verify", release)),
        (archive, ("eve", "archive", ref, "-o", archive)),
    ):
        print(f"  {' '.join(command[:2])}: {seconds(copy, *command):.2f} s, {file.stat().st_size / 1e6:.1f} MB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    parser.add_argument("refs", nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--release", action="store_true")
    options, missed = parser.parse_args(), False
    for ref in options.refs:
        with tempfile.TemporaryDirectory(dir=options.store.absolute().parent) as name:
            outputs = [Path(name, f"report-{number}") for number in range(options.repeats)]
            median = statistics.median(
                seconds(options.store, "eve", "report", ref, "--csv", "-o", it) for it in outputs
            )
            missed |= median >= TARGET_SECONDS
            print(f"{ref}\n  eve report: {median:.2f} s, the median of {options.repeats}")
            if options.release:
                time_release(options.store, ref, outputs[0] / "report.pdf", Path(name))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
