import hashlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis.extra.numpy import basic_indices
from store.samples import damage

from eve_store import Damage, InvalidInput, Tensor, limits


def put(store, array):
    with store.transaction() as transaction:
        return transaction.put_array(array)


@pytest.mark.parametrize(
    "array",
    [
        np.array(3.5),
        np.zeros((0, 3), np.int16),
        np.array([True, False]),
        np.arange(12, dtype=">u4").reshape(3, 4).T,
        np.arange(10, dtype=np.float16)[::-3],
        np.array([1 + 2j, np.nan], np.complex64),
    ],
    ids=["scalar", "empty", "bool", "big-endian, transposed", "strided", "complex"],
)
def test_arrays_come_back(store, array):
    found = store.read_array(put(store, array))
    np.testing.assert_array_equal(found, array.astype(array.dtype.newbyteorder("<")), strict=True)


def test_a_tensor_is_its_little_endian_bytes(store):
    (part,) = store.load(put(store, np.array([1, 2], ">u2")), Tensor).parts
    assert part.id == hashlib.sha256(b"\1\0\2\0").hexdigest()


def test_torch_tensors_keep_their_bits(store):
    import torch

    values = torch.randn(5, 3, generator=torch.Generator().manual_seed(0), requires_grad=True).T
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float32):
        found = store.read_tensor(put(store, values.to(dtype)))
        assert found.dtype == dtype
        assert torch.equal(found.float(), values.to(dtype).float())
    halved = values.detach().bfloat16()
    assert store.read_array(put(store, halved), 1).tolist() == halved[1].tolist()
    assert store.read_array(put(store, halved), (1, 2)) == halved[1, 2].item()
    assert torch.equal(store.read_tensor(put(store, halved[0, 0])), halved[0, 0])
    assert put(store, values) == put(store, values.detach().numpy())


def test_slices_agree_with_numpy(store, monkeypatch):
    monkeypatch.setattr(limits, "BLOB_BYTES", 256)
    array = np.arange(5 * 7 * 9, dtype=np.int32).reshape(5, 7, 9)
    with store.transaction() as transaction:
        link = transaction.put_array(array)

    @settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(basic_indices(array.shape))
    def agrees(index):
        np.testing.assert_array_equal(store.read_array(link, index), array[index], strict=True)

    agrees()


def test_a_slice_reads_only_its_own_blobs(store):
    array = np.arange(3 << 20, dtype=np.int32).reshape(3, -1)
    link = put(store, array)
    damage(store, store.parts(link)[1])
    assert store.read_array(link, np.s_[::2, 5]).tolist() == array[::2, 5].tolist()
    with pytest.raises(Damage):
        store.read_array(link, 1)


@pytest.mark.parametrize("value", [[1.0], np.array(["text"]), np.array([None]), np.ma.array([1], mask=[True])])
def test_what_is_not_a_plain_array_is_refused(store, value):
    with pytest.raises(InvalidInput):
        put(store, value)


@pytest.mark.parametrize("index", [3, (0, 0), [0], None, slice(0, 1, 0), True, np.array([0, 1]), (..., ...)])
def test_other_indices_are_refused(store, index):
    with pytest.raises(InvalidInput):
        store.read_array(put(store, np.zeros(3)), index)
