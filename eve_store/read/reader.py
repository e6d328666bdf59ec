"""Defines the reading API that stores and pack files share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from eve_store.objects.records import Link
from eve_store.packs.pack_set import JoinedPackSets
from eve_store.read.objects import ObjectReader
from eve_store.read.walk import walk
from eve_store.refs.refs import ListedRefs, Ref

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from eve_store.read.arrays import ArrayIndex


class Reader(ObjectReader):
    """Reads the objects, arrays and refs of a store or a pack file. Every byte returned has been hashed."""

    def joined_with(self, other: "Reader", refs: Iterable[Ref]) -> "Reader":
        """Return a view of the objects of both, with this one's refs and the given ones. Nothing is written."""
        return Reader(JoinedPackSets([self.packs, other.packs]), ListedRefs([*self.refs.entries(), *refs]))

    def has_all(self, link: Link) -> bool:
        """Tell whether everything that the link reaches is present. Reads records, but no blobs."""
        return all(self.has(one.link) if one.link.type == "blob" else not one.fault for one in walk(self, [link]))

    def read_array(self, link: Link, index: "ArrayIndex" = ()) -> "NDArray[Any]":
        """Read a tensor, or `tensor[index]` from only the blobs that hold it. BF16 is widened, exactly, to float32."""
        from eve_store.read.arrays import read_array

        return read_array(self, link, index)

    def read_tensor(self, link: Link, index: "ArrayIndex" = ()) -> Any:
        """Read a tensor, or a slice of it, as a torch tensor of the stored dtype.

        The caller must have imported torch.
        """
        from eve_store.read.arrays import read_tensor

        return read_tensor(self, link, index)

    def resolve(self, text: str) -> Link:
        """Return what a ref name, an unambiguous part of one, or a unique id prefix stands for."""
        from eve_store.read.lookup import look_up

        return look_up(self, text).link
