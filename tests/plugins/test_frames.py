"""Wire versions decode to the same bits for ever, and strictly."""

import base64
import hashlib
import json
import struct
from pathlib import Path

import layouts
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eve_plugins import FrameError, FrameReader, FrameWriter, Options, Retuning, installed
from eve_plugins.conformance.samples import Encoded, FamilyTrial

FOLDER = Path(__file__).parents[2] / "schemas/frames"
VECTORS = {path.name.partition(".")[0]: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def frame_of(name):
    return base64.b64decode(VECTORS[name]["frame_base64"])


def decode(name, frame):
    vector = VECTORS[name]
    family = installed().find(vector["kind"], vector["family"], vector["wire_version"]).value
    return FamilyTrial(family, Options()).decode(Encoded(frame))


def digests(*arrays):
    return [None if it is None else hashlib.sha256(it.tobytes()).hexdigest() for it in arrays]


def test_every_built_in_wire_version_has_a_vector():
    families = [it for it in installed().provided if it.kind in ("quantizer", "repair") and it.package == "eve_plugins"]
    framed = {(it.name, it.version) for it in families if not isinstance(it.value, Retuning)}
    assert framed == {(it["family"], it["wire_version"]) for it in VECTORS.values()}


@pytest.mark.parametrize("name", VECTORS)
def test_a_vector_decodes_to_its_recorded_bits_here_and_by_the_documented_layout(name):
    vector, decoded = VECTORS[name], decode(name, frame_of(name))
    recorded = [vector["weight_sha256"], vector["bias_sha256"]]
    assert digests(decoded.weight, decoded.bias) == recorded
    assert digests(*layouts.decode(vector["family"], frame_of(name))) == recorded


@pytest.mark.parametrize("name", [name for name in VECTORS if name != "entropy-tiled"])
def test_no_prefix_of_a_frame_decodes_and_no_changed_bit_crashes(name):
    frame = frame_of(name)
    for length in range(len(frame)):
        with pytest.raises(FrameError):
            decode(name, frame[:length])
    refused = 0
    for at in range(8, len(frame)):
        try:
            changed = decode(name, frame[:at] + bytes([frame[at] ^ 1 << at % 8]) + frame[at + 1 :])
            assert np.isfinite(changed.weight).all()
        except FrameError:
            refused += 1
    assert refused or name == "binary"


@pytest.mark.parametrize("name", VECTORS)
@pytest.mark.parametrize("shape", [(0, 19), (2**32 - 1, 2**32 - 1), (2**15, 2**15)])
def test_a_declared_shape_is_not_trusted(name, shape):
    with pytest.raises(FrameError):
        decode(name, struct.pack("<2I", *shape) + frame_of(name)[8:])


def changed(name, at, data):
    frame = frame_of(name)
    return frame[:at] + data + frame[at + len(data) :]


@pytest.mark.parametrize(
    ("name", "at", "data", "message"),
    [
        ("binary", 8, b"\x00\x7c", "non-finite"),
        ("binary", 29, b"\xff", "padding is not zero"),
        ("scalar", 16, b"\x00\x00\x00", "not a permutation"),
        ("scalar", 8, b"\x09", "1 to 8 bits"),
        ("rtn", 12, b"\x00", "does not fit"),
        ("sparse-columns", 42, bytes(5), "unsorted, repeated"),
        ("sparse-columns", 47, b"\x02", "bias flag"),
        ("entropy-fine", 600, b"\x55\xaa", "stream"),
    ],
)
def test_what_no_encoder_writes_is_refused(name, at, data, message):
    with pytest.raises(FrameError, match=message):
        decode(name, changed(name, at, data))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 2**35 - 1), max_size=9), st.integers(0, 20), st.integers(0, 40))
def test_fields_come_back_as_written(counts, bits, length):
    codes, writer = np.random.default_rng(length).integers(2**bits, size=length), FrameWriter()
    writer.counts(counts)
    writer.codes(codes, bits)
    reader = FrameReader(writer.finish())
    assert reader.counts(len(counts)) == counts
    assert reader.codes(bits, length).tolist() == codes.tolist()
    reader.finish()


@pytest.mark.parametrize("data", [b"\x81\x00", b"\x80" * 5 + b"\x01"])
def test_a_count_has_one_spelling(data):
    with pytest.raises(FrameError, match="too long or padded"):
        FrameReader(data).counts(1)
