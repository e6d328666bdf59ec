"""Every feature, as a command and as a call in a warm Python process, on a usual input and on one ten times the size.

Usage: python benchmarks/commands.py [--model ID] [--only store|study|experiment] [--profile NAME]

A command only parses and prints, so the Python column runs the same line in this process, with its imports done.
"""

import argparse
import contextlib
import cProfile
import io
import json
import pstats
import random
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet
import tomli_w

import eve_runner.cli
import eve_store.cli

CORPUS = Path("../shared/data/wikitext-2-raw").absolute()
PROGRAMS = {"eve": eve_runner.cli.main, "eve-store": eve_store.cli.main}
LINES = {
    "store": {
        "add": "eve-store add files --ref files",
        "verify files": "eve-store verify files",
        "checkout": "eve-store checkout files restored",
        "pack": "eve-store pack files -o files.pack",
        "unpack": "eve-store unpack files.pack --store other",
        "push": "eve-store push remote files --everything",
        "pull": "eve-store pull remote --store third",
        "gc": "eve-store gc",
    },
    "study": {
        "validate study": "eve validate study.toml",
        "plan study": "eve plan study.toml",
        "try": "eve try study.toml",
        "run study, after try": "eve run study.toml",
        "inspect study": "eve inspect study",
        "verify study": "eve-store verify study",
        "export candidate": "eve export study model --candidate entropy",
        "report study": "eve report study -o report",
        "attest tests": "eve attest study --tests true",
        "attest review": "eve attest study --pdf report/report.pdf --reviewer benchmark",
        "release": "eve release study -o release",
        "verify release": "eve-store verify release/release.zip",
        "archive": "eve archive study -o archive.pack",
    },
    "experiment": {
        "validate experiment": "eve validate capture.toml",
        "plan experiment": "eve plan capture.toml",
        "capture and generate": "eve run capture.toml",
        "patching": "eve run patching.toml",
        "inspect experiment": "eve inspect capture",
        "verify experiment": "eve-store verify capture",
        "compare": "eve compare capture capture",
        "export captures": "eve export capture captures",
        "report experiment": "eve report patching -o patched",
    },
}


def prepare(model: str, scale: int) -> None:
    rng = random.Random(0)
    Path("files").mkdir()
    for number in range(200 * scale):
        Path(f"files/{number}").write_bytes(rng.randbytes(10_000_000 if number % 200 == 0 else 3000))
    rows = pyarrow.parquet.read_table(CORPUS / "test.parquet")["text"].to_pylist()
    prompts = [" ".join(row.split()[: rng.randint(6, 24)]) for row in rows if len(row) > 300][: 20 * scale]
    Path("prompts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in prompts))
    study = {
        "data": {
            "calibration": {
                "path": str(CORPUS / "train-head.parquet"),
                "tokens": 512 * scale,
                "development_contexts": 1,
            },
            "fresh": {"path": str(CORPUS / "test.parquet"), "tokens": 256 * scale},
        },
        "target": {"blocks": [2]},
        "bases": [{"id": "entropy", "family": "entropy", "bits_per_weight": 2.0}, {"id": "scalar", "family": "scalar"}],
        "repairs": [{"id": "rank", "family": "low-rank", "bases": ["scalar"], "epochs": 1}],
    }
    capture = {
        "inputs": [{"file": "prompts.jsonl"}],
        "captures": [{"id": "end", "site": "residual-post-mlp", "tokens": {"kind": "prompt-final"}}],
        "generation": {"max_new_tokens": 4},
    }
    spans = {"end": {"kind": "prompt-final"}}
    texts = [(f"{word}-{number}", f"{word} {text}") for number, text in enumerate(prompts) for word in ("Yes", "No")]
    pairs = [{"clean": f"Yes-{it}", "corrupted": f"No-{it}", "target": " the", "foil": " a"} for it in range(4 * scale)]
    patching = {
        "inputs": [{"id": id, "text": text} for id, text in texts[: 8 * scale]],
        "patching": {"pairs": pairs, "sites": ["residual-pre-attention", "attention-heads"], "positions": [0, *spans]},
    }
    for name, tables in (("study", study), ("capture", capture), ("patching", patching)):
        kind = "study" if name == "study" else "experiment"
        head = {"schema": f"eve.{kind}.v1", kind: {"name": name}, "model": {"id": model}}
        Path(f"{name}.toml").write_text(tomli_w.dumps(head | tables))


def as_command(line: str) -> None:
    program, *arguments = shlex.split(line)
    done = subprocess.run([Path(sys.executable).with_name(program), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{line}: {done.stderr}")


def as_call(line: str) -> None:
    program, *arguments = shlex.split(line)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = PROGRAMS[program](arguments, standalone_mode=False)
    if status:
        raise SystemExit(f"{line}: {errors.getvalue()}")


def timed(surface, lines: dict[str, str], model: str, scale: int, profiled: list[str] = ()) -> dict[str, float]:
    seconds = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        prepare(model, scale)
        for name, line in lines.items():
            with cProfile.Profile() if name in profiled else contextlib.nullcontext() as profile:
                started = time.perf_counter()
                surface(line)
                seconds[name] = time.perf_counter() - started
            if profile:
                pstats.Stats(profile).sort_stats("cumulative").print_stats(45)
    return seconds


def main(model: str, only: str | None, profile: list[str]) -> None:
    lines = {name: line for group, its in LINES.items() if only in (None, group) for name, line in its.items()}
    timed(as_call, lines, model, 1)  # imports, and compiles what numba has not cached
    if profile:
        timed(as_call, lines, model, 10, profile)
        return
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "from transformers import GPTNeoXForCausalLM"], check=True)
    print(f"Importing torch and one of transformers' models takes {time.perf_counter() - started:.2f} s.\n")
    columns = [timed(surface, lines, model, scale) for scale in (1, 10) for surface in (as_command, as_call)]
    print("| Seconds | Command | Python | Command, 10x | Python, 10x |\n|---|---|---|---|---|")
    for name in lines:
        print(f"| {name} | {' | '.join(f'{column[name]:.2f}' for column in columns)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--only", choices=LINES)
    parser.add_argument("--profile", action="append", default=[], help="Profile this row at ten times the size.")
    main(**vars(parser.parse_args()))
