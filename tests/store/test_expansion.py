"""Small packs and remotes that stand for very much: quickly refused if they ask for that much work, and else not."""

import hashlib
import subprocess
import sys

import pytest
from store.samples import Note, blob, failed, flip, noise, put_note

import eve_store as eve
from eve_store import Content, File, LimitExceeded, Store, Tensor, VerificationFailed, limits
from eve_store.transfer.remotes import push

ZEROS = bytes(4 << 20)


def put(store, *records, blobs=(ZEROS,)):
    with store.transaction() as transaction:
        for data in blobs:
            transaction.put_blob(data)
        transaction.create_ref("data", transaction.put_record(Note("", tuple(map(transaction.put_whole, records)))))


def pinned_zeros(count):
    return Content(count * len(ZEROS), hashlib.sha256(ZEROS * count).hexdigest(), (blob(ZEROS),) * count)


@pytest.fixture
def receivers(store, tmp_path, monkeypatch, install):
    """Publishes the ref, whatever it claims, and gives each way for a stranger to take it."""

    def publish():
        path = eve.pack(store, ["data"], tmp_path / "pack").path
        monkeypatch.setattr(push, "verify_selection", lambda *_: eve.Report("verified", [], 0, [], 0, 0))
        eve.push(store, "remote", public=False)
        return [
            lambda: eve.require_verified(eve.verify_pack(path), "refused"),
            lambda: eve.unpack(Store("unpacked"), path),
            lambda: eve.pull(Store("from-pack"), path),
            lambda: eve.pull(Store("from-remote"), "remote"),
        ]

    return publish


def refused(receive, cause):
    with pytest.raises((LimitExceeded, VerificationFailed), match=f"{cause} expand.*EVE_EXPANSION_LIMIT"):
        receive()


def test_a_terabyte_of_repeated_content_is_refused_unhashed(store, tmp_path):
    put(store, Content(1 << 40, "0" * 64, (blob(ZEROS),) * (1 << 18)))
    assert eve.pack(store, ["data"], tmp_path / "pack").packed_bytes < 10_000
    (failure,) = eve.verify_pack(tmp_path / "pack").failures
    assert failure.path == "data/links/0" and "repeated parts expand" in failure.detail


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from pathlib import Path
import eve_store as eve
from eve_store.verification.verify import require_verified

store = eve.Store("store")

def read(how):
    with eve.open_pack("repeats") as view:
        tensor = view.resolve(eve.show(view, "data", "links/1").id)
        assert not view.read_array(tensor, (0, slice(5))).any()
        how(view, tensor)

for call in sys.argv[1:]:
    try:
        eval(call)
    except (eve.LimitExceeded, eve.VerificationFailed) as refusal:
        assert "EVE_EXPANSION_LIMIT" in str(refusal), refusal
    else:
        sys.exit(call + " was not refused")
"""


def test_every_reader_of_a_pack_has_the_limit(store, other, tmp_path, monkeypatch):
    parts = (blob(ZEROS),) * (1 << 12)
    put(other, Content(1 << 34, "0" * 64, parts), Tensor("uint8", (2, 1 << 33), parts))
    eve.pack(other, ["data"], tmp_path / "repeats", everything=True)
    put_note(other, "frames", *(bytes([number]) + ZEROS[1:] for number in range(8)))
    eve.pack(other, ["frames"], tmp_path / "frames", everything=True)
    put_note(store, "mine", private=[b"private"])
    put_note(store, "data")
    flip(store.refs.path("data"), 30)  # so that repair takes the pack's word for it
    calls = [
        "eve.repair(store, ['repeats'])",
        "eve.repair(store, ['frames'])",
        "eve.pack(store, ['mine'], 'out', without=[Path('frames')], everything=True)",
        "read(lambda view, _: require_verified(eve.verify(view, 'data'), ''))",
        "read(lambda view, tensor: view.read_array(tensor))",
        "read(lambda view, tensor: view.read_array(tensor, 0))",
        "read(lambda view, tensor: view.read_array(tensor, (0, slice(None, None, 1 << 22))))",
        "store.refs.path('data').unlink() or eve.evict(store, 'mine', copies=['frames'])",
    ]
    monkeypatch.setenv("EVE_EXPANSION_LIMIT", "20M")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    subprocess.run([sys.executable, "-c", CAPPED, *calls], check=True)


def test_zeros_far_past_the_limit_pass_as_a_tensor_or_a_file(store, receivers):
    parts = (blob(ZEROS),) * (1 << 13)
    put(store, tensor := Tensor("float32", (1 << 16, 1 << 17), parts), File(tensor.size, parts))
    assert tensor.size == 4 * limits.EXPANSION_BYTES
    for receive in receivers():
        receive()
    assert not Store("unpacked").read_array(eve.link_to(tensor), (-1, slice(5))).any()


@pytest.mark.parametrize("cause", ["repeated parts", "objects", "records"])
def test_many_small_demands_add_up_until_the_limit_is_raised(store, receivers, monkeypatch, cause):
    if cause == "repeated parts":
        put(store, *map(pinned_zeros, (2, 3, 4)))
    elif cause == "objects":
        put_note(store, "data", *(bytes([number]) + ZEROS[1:] for number in range(8)))
    else:
        put(store, *(Note(letter * 300_000) for letter in "abcd"))
    for receive in receivers():
        monkeypatch.setenv("EVE_EXPANSION_LIMIT", "20M")
        refused(receive, cause)
        refused(receive, cause)  # A pull keeps what had arrived.
        monkeypatch.delenv("EVE_EXPANSION_LIMIT")
        receive()


def test_real_bytes_earn_their_repeats(store, receivers, monkeypatch):
    put(store, pinned_zeros(8), File(50_000, (blob(noise(50_000)),)), blobs=[ZEROS, noise(50_000)])
    monkeypatch.setenv("EVE_EXPANSION_LIMIT", "0")
    for receive in receivers():
        receive()


def test_an_incremental_pack_is_not_charged_for_its_base(store, tmp_path, monkeypatch):
    with store.transaction() as transaction:
        transaction.create_ref("base", transaction.put_bytes(noise(2 << 20)))
        transaction.create_ref("data", transaction.put_bytes(noise(2 << 20) + b"more", [2 << 20]))
    monkeypatch.setenv("EVE_EXPANSION_LIMIT", "0")
    assert not failed(eve.verify_pack(eve.pack(store, ["data"], tmp_path / "pack", without=["base"]).path, store))


@pytest.mark.parametrize("read", ["read_bytes", "read_array"])
def test_a_checker_cannot_be_made_to_join_too_much(store, tmp_path, install, read):
    def checker(context, link):
        (tensor,) = context.store.load(link, Note).links
        yield eve.run_check("reads", lambda: getattr(context.store, read)(tensor))

    install("eve_store.checkers", "lab.note", checker)
    put(store, Tensor("uint8", (9 << 30,), (blob(ZEROS),) * (9 << 8)))
    (failure,) = eve.verify_pack(eve.pack(store, ["data"], tmp_path / "pack").path).failures
    assert failure.name == "reads" and "repeated parts expand" in failure.detail
