"""Write a vector for each built-in wire version that has none. A vector that exists is never written again."""

import base64
import hashlib
import json
from pathlib import Path

import msgspec

from eve_plugins import Group, installed
from eve_plugins.conformance.samples import Encoded, FamilyTrial, sample

# The family's kind and name, its options and the shape. Each shape is ragged for what its family divides up.
CASES = {
    "binary": ("quantizer", "binary", {}, (5, 19)),
    "hybrid-fork": ("quantizer", "hybrid-fork", {"group_size": 8, "fork_fraction": 0.4}, (5, 19)),
    "scalar": ("quantizer", "scalar", {"bits": 3, "group_size": 8}, (5, 19)),
    "rtn": ("quantizer", "rtn", {"bits": 3, "group_size": 8}, (5, 19)),
    "entropy-fine": ("quantizer", "entropy", {"max_bytes": 700}, (19, 25)),
    "entropy-tiled": ("quantizer", "entropy", {"max_bytes": 3000}, (259, 262)),
    "sparse-columns": ("repair", "sparse-columns", {"columns": 3}, (5, 19)),
    "low-rank": ("repair", "low-rank", {"rank": 3}, (5, 19)),
}


def digest(values):
    return None if values is None else hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()


def vector(kind, name, options, shape):
    family, given = installed().find(kind, name).value, sample(shape)
    trial = FamilyTrial(family, msgspec.convert(options, family.options))
    if "max_bytes" in options:
        frame = family.encode(*given, trial.options, Group(b"", [None], options["max_bytes"]))
    else:
        frame = trial.encode(given).frame
    decoded = trial.decode(Encoded(frame))
    return {
        "kind": kind,
        "family": name,
        "wire_version": family.wire_version,
        "shape": shape,
        "weight_sha256": digest(decoded.weight),
        "bias_sha256": digest(decoded.bias),
        "frame_base64": base64.b64encode(frame).decode(),
    }


if __name__ == "__main__":
    for title, case in CASES.items():
        path = Path(__file__).with_name(f"{title}.v{installed().find(*case[:2]).version}.json")
        if not path.exists():
            path.write_text(json.dumps(vector(*case), indent=2) + "\n")
