"""The store beside restic, borg, DVC and git.

python benchmarks/store_peers.py [tensors] [pack] [small] [folder] [s3]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from store_timing import (
    EVE_STORE,
    Contender,
    folder_bytes,
    make_small_files,
    plain_copy,
    race,
    require_programs,
    shell,
    target,
)

from eve_store.transfer.remotes.transport import TRANSFER_THREADS

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M", "EleutherAI/pythia-70m"]
EVE = f"{EVE_STORE} --store eve"
GIT = "git --git-dir git --work-tree data -c core.fsync=committed -c core.fsyncMethod=batch"
# One pass of SHA-256 over the files on every core: a floor for any tool that checks them with it.
HASH_FLOOR = """
import glob, hashlib, mmap, os
from concurrent.futures import ThreadPoolExecutor
views = [memoryview(mmap.mmap(os.open(path, 0), 0, access=mmap.ACCESS_READ)) for path in glob.glob("data/*")]
parts = [view[at : at + (4 << 20)] for view in views for at in range(0, len(view), 4 << 20)]
list(ThreadPoolExecutor(os.cpu_count()).map(hashlib.sha256, parts))
"""


def adders() -> list[Contender]:
    dvc = "rm -rf .dvc .dvcignore data.dvc cache/repo && dvc init -q --no-scm"
    return [
        Contender("eve", f"{EVE} add data --ref data", "rm -rf eve", "data"),
        Contender("restic", "restic -q -r restic backup data", "rm -rf restic && restic -q -r restic init", "data"),
        Contender("borg", "borg create borg::data data", "rm -rf borg && borg init -e none borg", "data"),
        Contender("DVC (unsynced)", "dvc add -q data", dvc, "data"),
    ]


def verifiers() -> list[Contender]:
    return [
        Contender("eve", f"{EVE} verify data", reads="eve"),
        Contender("restic", "restic -q -r restic check --read-data", reads="restic"),
        Contender("borg", "borg check --verify-data borg", reads="borg"),
    ]


def speedup(results: dict[str, Contender], least: float) -> None:
    peers = [one for name, one in results.items() if name.startswith(("restic", "borg", "DVC", "git"))]
    best = min(peers, key=lambda one: one.median)
    target(f"{least}x as fast as {best.name}", best.median / results["eve"].median, lambda ratio: ratio >= least)


def fetch_models(folder: Path) -> None:
    (folder / "data").mkdir()
    for model in MODELS:
        shutil.copyfile(
            hf_hub_download(model, "model.safetensors"), folder / "data" / f"{Path(model).name}.safetensors"
        )


def tensors(folder: Path, rounds: int) -> None:
    fetch_models(folder)
    copy = plain_copy("data")
    results = race(f"add {folder_bytes(folder / 'data'):,} bytes of safetensors", folder, [*adders(), copy], rounds)
    speedup(results, 2)
    target("or within 1.3x of the copy", results["eve"].median / copy.median, lambda ratio: ratio <= 1.3)

    (folder / "floor.py").write_text(HASH_FLOOR)
    floor = Contender("one pass of SHA-256", f"{sys.executable} floor.py", reads="data")
    speedup(race("verify them", folder, [*verifiers(), floor], rounds), 3)

    restorers = [
        Contender("eve", f"{EVE} checkout data out", "rm -rf out", "eve"),
        Contender("restic", "restic -q -r restic restore latest --target out", "rm -rf out", "restic"),
        Contender("borg", "cd out && borg extract ../borg::data", "rm -rf out && mkdir out", "borg"),
        Contender("DVC (does not hash)", "dvc checkout -q", "rm -rf data out", ".dvc"),
        Contender("plain copy", "cp -r --reflink=never data out", "rm -rf out", "data"),
    ]
    results = race("check them out", folder, restorers, rounds)
    target("3x as fast as restic", results["restic"].median / results["eve"].median, lambda ratio: ratio >= 3)
    speedup(results, 3)


def pack(folder: Path, rounds: int) -> None:
    fetch_models(folder)
    shell(f"{EVE} add data --ref data", folder)
    packers = [
        Contender("eve", f"{EVE} pack data -o data.evepack", "rm -f data.evepack", "eve"),
        Contender("borg, zstd", "borg create -C zstd borg::data data", "rm -rf borg && borg init -e none borg", "data"),
    ]
    speedup(race("pack the safetensors", folder, packers, rounds), 1)
    size = folder_bytes(folder / "data")
    print(f"        borg's share of the bytes: {folder_bytes(folder / 'borg') / size:.3f}")
    target("at most 0.73 of the bytes", (folder / "data.evepack").stat().st_size / size, lambda share: share <= 0.73)
    race(
        "unpack them",
        folder,
        [Contender("eve", f"{EVE_STORE} --store new unpack data.evepack", "rm -rf new", "data.evepack")],
        rounds,
    )


def small(folder: Path, rounds: int) -> None:
    make_small_files(folder / "data", 20_000)
    git = Contender("git", f"{GIT} add -A && {GIT} write-tree", "rm -rf git && git init -q --bare git", "data")
    speedup(race("add 20,000 files of 3 kB", folder, [*adders(), git], rounds), 2)
    # git checks packed objects faster than loose ones, so it gets both chances.
    shell(f"{GIT} -c user.name=- -c user.email=- -c gc.auto=0 commit -qm data", folder)
    shell("cp -r git packed && git --git-dir packed repack -adq", folder)
    checkers = [
        Contender("git, loose", "git --git-dir git fsck", reads="git"),
        Contender("git, packed", "git --git-dir packed fsck", reads="packed"),
    ]
    speedup(race("verify them", folder, [*verifiers(), *checkers], rounds), 1.5)


def restic_copy(source: str, environment: str = "") -> Contender:
    """Repository to repository, synced, which is what a pull does."""
    reset = "rm -rf out && restic -q -r out init"
    return Contender("restic copy", f"{environment} restic -q -r out copy --from-repo {source}", reset)


def to_folder(folder: Path, rounds: int) -> None:
    fetch_models(folder)
    shell(f"{EVE} add data --ref data", folder)
    senders = [
        Contender("eve", f"{EVE} push remote --everything", "rm -rf remote", "eve"),
        Contender("restic", "restic -q -r restic backup data", "rm -rf restic && restic -q -r restic init", "data"),
    ]
    speedup(race("send the safetensors to a folder", folder, senders, rounds), 2)
    fetchers = [
        Contender("eve", f"{EVE_STORE} --store out pull remote", "rm -rf out", "remote"),
        Contender("eve, from a store", f"{EVE_STORE} --store out pull eve", "rm -rf out", "eve"),
        Contender("restic (unsynced)", "restic -q -r restic restore latest --target out", "rm -rf out", "restic"),
        restic_copy("restic"),
        plain_copy("data"),
    ]
    speedup(race("fetch them", folder, fetchers, rounds), 2)


def s3(folder: Path, rounds: int) -> None:
    """Against the server that .ci/s3 starts. Each round writes under a new prefix.

    The floor is curl, moving the packs that Eve moves over as many connections, and checking nothing.
    """
    if not (endpoint := os.environ.get("EVE_TEST_S3")):
        print("\nS3 is skipped; `source .ci/s3` starts a server")
        return
    fetch_models(folder)
    shell(f"{EVE} add data --ref data && {EVE} push remote --everything", folder)
    shell("dvc init -q --no-scm && dvc add -q data", folder)
    keys = f"AWS_ENDPOINT_URL={endpoint} AWS_ACCESS_KEY_ID=eve-test-key AWS_SECRET_ACCESS_KEY=eve-test-secret"
    prefix = "eve-test/$(cat round)"
    repository = f"s3:{endpoint}/{prefix}/restic"
    restic = f"{keys} restic -q -r {repository}"
    dvc = f"dvc remote add -q -f -d s3 s3://{prefix}/dvc && dvc remote modify -q s3 endpointurl {endpoint}"
    packs = "{" + ",".join(path.name for path in folder.glob("remote/packs/*")) + "}"
    curl = f"curl -sSf --noproxy '*' --parallel --parallel-immediate --parallel-max {TRANSFER_THREADS}"
    curl += " --aws-sigv4 aws:amz:us-east-1:s3 -u eve-test-key:eve-test-secret -H x-amz-content-sha256:UNSIGNED-PAYLOAD"
    plain = f"{endpoint}/{prefix}/plain/"
    # A server that has just started stalls its first large upload until it may add volumes.
    shell(f"{keys} {EVE} push s3://eve-test/{folder.name} --everything", folder)
    senders = [
        Contender("eve", f"{keys} {EVE} push s3://{prefix}/eve --everything", "date +%s%N > round", "eve"),
        Contender("restic", f"{restic} backup data", f"{restic} init", "data"),
        Contender("DVC", f"{keys} dvc push -q", dvc, ".dvc"),
        Contender("plain transfer", f"{curl} -T 'remote/packs/{packs}' {plain}", reads="remote"),
    ]
    speedup(race("send the safetensors to S3", folder, senders, rounds), 2)
    fetchers = [
        Contender("eve", f"{keys} {EVE_STORE} --store out pull s3://{prefix}/eve", "rm -rf out"),
        Contender("restic (unsynced)", f"{restic} restore latest --target out", "rm -rf out"),
        restic_copy(repository, keys),
        Contender("DVC (unsynced, does not hash)", f"{keys} dvc fetch -q", "rm -rf out .dvc/cache"),
        Contender("plain transfer, synced", f"{curl} {plain}'{packs}' -o 'out/#1' && sync out/*", "mkdir -p out"),
    ]
    speedup(race("fetch them", folder, fetchers, rounds), 2)


def main() -> None:
    sections = {"tensors": tensors, "pack": pack, "small": small, "folder": to_folder, "s3": s3}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure; needs 8 GB, and S3 4 GB a round")
    arguments = parser.parse_args()
    require_programs("restic", "borg", "dvc", "git", "curl")
    for command in ("restic version", "borg --version", "dvc --version", "git --version"):
        print(f"{command.split()[0]}: {subprocess.getoutput(command)}")
    for name in arguments.sections:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as folder:
            shell(f"{EVE_STORE} --help", Path(folder))
            sections[name](Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
