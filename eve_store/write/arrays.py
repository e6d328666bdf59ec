"""Stores numpy arrays and torch tensors. Torch is never imported: whoever holds a tensor has loaded it already."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eve_store.errors import InvalidInput
from eve_store.objects.chunking import cut
from eve_store.objects.kinds import DTYPE_BYTES, Tensor
from eve_store.objects.records import Link
from eve_store.read.arrays import CARRIERS
from eve_store.write.objects import ObjectWriter


def put_array(writer: ObjectWriter, array: object) -> Link:
    dtype, shape, raw = _flatten(array)
    view = raw.data
    # Each part is copied before it is hashed, so a thread that changes the array cannot make an id wrong.
    parts = writer.put_parts(lambda start, stop: bytes(view[start:stop]), cut(len(view)))
    return writer.put_whole(Tensor(dtype, shape, parts))


def _flatten(array: Any) -> tuple[str, tuple[int, ...], NDArray[np.uint8]]:
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(array, torch.Tensor)
    if not is_torch and (not isinstance(array, np.ndarray | np.generic) or hasattr(array, "mask")):
        raise InvalidInput(f"put_array takes a plain numpy array or a torch tensor, not {type(array).__name__}")
    dtype = str(array.dtype).removeprefix("torch.") if is_torch else array.dtype.name
    if dtype not in DTYPE_BYTES:
        raise InvalidInput(f"arrays of {dtype} cannot be stored; the dtypes are {', '.join(DTYPE_BYTES)}")
    shape = tuple(array.shape)
    if torch and is_torch:
        if array.layout != torch.strided or array.is_meta:
            raise InvalidInput("only dense tensors that hold data can be stored")
        carrier = getattr(torch, CARRIERS.get(dtype, dtype))
        array = array.detach().cpu().resolve_conj().resolve_neg().view(carrier).numpy()
    return dtype, shape, np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
