"""The memory that a run needs with resident and with streamed blocks: python benchmarks/streaming.py [MODEL]

It counts anonymous memory, since the system can drop the pages that are mapped from a model's files.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w


def peak_megabytes(model: str, blocks: str, folder: Path) -> float:
    spec = {
        "schema": "eve.experiment.v1",
        "experiment": {"name": blocks},
        "model": {"id": model},
        "inputs": [{"id": "prompt", "text": "The capital of France is"}],
        "execution": {"blocks": blocks},
    }
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    command = [sys.executable, "-m", "eve_runner.cli", "run", "spec.toml", "--store", "store"]
    child, peak = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL), 0
    while child.poll() is None:
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())
        peak = max(peak, int(found[1]) if found else 0)
        time.sleep(0.01)
    if child.returncode:
        raise SystemExit(child.returncode)
    return peak * 1024 / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for blocks in ("resident", "streamed"):
            megabytes = peak_megabytes(
                sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M", blocks, Path(temporary)
            )
            print(f"{blocks}: {megabytes:.0f} MB")
