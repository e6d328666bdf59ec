import contextlib
import json
import random
import struct

import pytest
from blake3 import blake3

from eve_plugins import FrameError, PluginError
from eve_runner.eeb1.envelope import decode, read_envelope
from eve_runner.study.records.candidates import find_candidate
from eve_runner.study.records.stored import Envelope
from eve_store import StoreError


@pytest.fixture(scope="module")
def envelope(finished):
    link = find_candidate(finished.store, finished.link, "binary+sparse@2").envelope
    return finished.store.read_bytes(finished.store.load(link, Envelope).data)


def take_apart(data):
    """Written from the manual."""
    (length,) = struct.unpack_from("<I", data, 4)
    header, at, frames = json.loads(data[8 : 8 + length]), 8 + length, []
    for frame in header["frames"]:
        frames.append(data[at : at + frame["length"]])
        at += frame["length"]
    assert data[:4] == b"EEB1" and data[at:] == blake3(data[:at]).digest()
    return header, frames


def put_together(header, frames):
    for described, frame in zip(header["frames"], frames, strict=True):
        described |= {"length": len(frame), "blake3": blake3(frame).hexdigest()}
    text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    body = b"EEB1" + struct.pack("<I", len(text)) + text + b"".join(frames)
    return body + blake3(body).digest()


def decoded(data):
    return list(decode(read_envelope(data)[1]))


def test_the_layout_is_the_manuals_and_its_length_is_the_cost(envelope, finished):
    assert put_together(*take_apart(envelope)) == envelope
    assert len(envelope) == finished.run.summary.candidates[-1].bytes


def test_truncation_trailing_bytes_and_any_flipped_byte_fail(envelope):
    flipped = (envelope[:at] + bytes([envelope[at] ^ 4]) + envelope[at + 1 :] for at in range(len(envelope)))
    for data in (b"", envelope[:-1], envelope[:6], envelope + b"\0", *flipped):
        with pytest.raises(FrameError):
            decoded(data)


def test_frames_out_of_order_or_of_another_shape_fail(envelope):
    header, frames = take_apart(envelope)
    with pytest.raises(FrameError):
        decoded(put_together(header | {"frames": header["frames"][::-1]}, frames[::-1]))
    with pytest.raises(FrameError):
        decoded(put_together(header | {"frames": header["frames"][:1] * 2}, frames[:1] * 2))
    with pytest.raises(FrameError, match="not to a numpy array of float32"):
        decoded(put_together(header, [frames[4], *frames[1:]]))


def test_a_frame_names_a_family_and_never_code(envelope):
    header, frames = take_apart(envelope)
    header["frames"][0]["family"] = "os:system"
    with pytest.raises(PluginError, match="unknown quantizer 'os:system'"):
        decoded(put_together(header, frames))


def test_mutations_behind_valid_checksums_raise_only_declared_errors(envelope):
    rng, refused = random.Random(0), 0
    for _ in range(600):
        header, frames = take_apart(envelope)
        index = rng.randrange(len(frames))
        at = rng.randrange(min(len(frames[index]), rng.choice([16, 10**6])))
        if rng.random() < 0.7:
            frames[index] = frames[index][:at] + rng.randbytes(rng.randint(0, 2)) + frames[index][at + 1 :]
        else:
            value = rng.choice([None, -1, 2**70, "", "9.q", [0, 0], [2**40, 2], 1.5, {}])
            header["frames"][index][rng.choice(list(header["frames"][index]))] = value
        with contextlib.suppress(PluginError, StoreError):
            refused += 1
            decoded(put_together(header, frames))
            refused -= 1
    assert refused > 300
