"""Timing commands side by side, for the store's benchmarks."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

EVE_STORE = str(Path(sys.executable).with_name("eve-store"))
# An installed program runs from compiled bytecode, and no store but the benchmark's own may be touched.
_UNSET = ("PYTHONDONTWRITEBYTECODE", "EVE_STORE", "AWS_")
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith(_UNSET)}
ENVIRONMENT |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
ENVIRONMENT |= {"RESTIC_PASSWORD": "benchmark", "RESTIC_FROM_PASSWORD": "benchmark"}
ENVIRONMENT |= {"DVC_NO_ANALYTICS": "1", "GIT_CONFIG_GLOBAL": os.devnull}


@dataclass
class Contender:
    """A shell command to time, and one that resets the scene before each round. `reads` is then brought into memory."""

    name: str
    command: str
    reset: str = "true"
    reads: str = ""
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def plain_copy(source: str) -> Contender:
    """What the disk alone takes to hold the same bytes."""
    command = f"cp -r --reflink=never {source} out && find out -exec sync {{}} +"
    return Contender("plain copy, synced", command, "rm -rf out", source)


def shell(command: str, folder: Path) -> tuple[float, int]:
    """The seconds that a command took, and its peak resident bytes, which read no lower than this process's."""
    homes = {
        "XDG_CACHE_HOME": folder / "cache",
        "BORG_BASE_DIR": folder / "cache",
        "DVC_SITE_CACHE_DIR": folder / "cache",
    }
    environment = ENVIRONMENT | {key: str(path) for key, path in homes.items()}
    with (folder / "errors").open("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, shell=True, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = status
        if status:
            errors.seek(0)
            raise SystemExit(f"{command} failed:\n{errors.read()}")
    return seconds, usage.ru_maxrss * 1024


def race(title: str, folder: Path, contenders: list[Contender], rounds: int) -> dict[str, Contender]:
    """Takes turns, so that a slow minute of the machine falls on all alike."""
    for _ in range(rounds):
        for contender in contenders:
            shell(contender.reset, folder)
            os.sync()
            if contender.reads:
                shell(f"find {contender.reads} -type f -exec cat {{}} + > /dev/null", folder)
            seconds, peak = shell(contender.command, folder)
            contender.seconds.append(seconds)
            contender.peak_bytes = max(contender.peak_bytes, peak)
    print(f"\n{title}")
    for one in contenders:
        spread = f"({min(one.seconds):.3f} to {max(one.seconds):.3f})"
        print(f"  {one.name:34}{one.median:8.3f} s  {spread:20}{one.peak_bytes / 1e6:6.0f} MB", flush=True)
    return {contender.name: contender for contender in contenders}


def target(claim: str, value: float, holds: Callable[[float], bool]) -> None:
    print(f"  {'met ' if holds(value) else 'MISS'}  {claim}: {value:.3f}", flush=True)


def require_programs(*names: str) -> None:
    if absent := [name for name in names if not shutil.which(name)]:
        raise SystemExit(f"put these on PATH first: {', '.join(absent)}")


def make_small_files(folder: Path, count: int, size: int = 3000) -> None:
    """Seeded, incompressible files, 200 to a folder."""
    generator = random.Random(0)
    for number in range(count):
        if number % 200 == 0:
            (subfolder := folder / f"{number // 200:04}").mkdir(parents=True)
        (subfolder / f"{number:07}.bin").write_bytes(generator.randbytes(size))


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
