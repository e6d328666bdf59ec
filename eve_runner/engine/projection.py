"""Names a projection, and what takes its place in a candidate. Loads no torch."""

from __future__ import annotations

from typing import NamedTuple

from eve_plugins import Array


class Projection(NamedTuple):
    """One weight matrix, written `0.down`. A fused QKV module holds three. `embeddings` and `head` are in no block."""

    block: int
    name: str

    def __str__(self) -> str:
        return self.name if self.is_table else f"{self.block}.{self.name}"

    @property
    def is_table(self) -> bool:
        return self.block < 0

    @property
    def part(self) -> str:
        """The projection's block number, or a table's name."""
        return self.name if self.is_table else str(self.block)

    @classmethod
    def parse(cls, text: str) -> Projection:
        block, _, name = text.rpartition(".")
        return cls(int(block or -1), name)


EMBEDDINGS = Projection(-1, "embeddings")
"""The token embeddings, and with them a head that is tied to them."""
HEAD = Projection(-1, "head")


class Replacement(NamedTuple):
    projection: Projection
    weight: Array
    """This FP32 [out, in] matrix takes the place of the model's own."""
    bias: Array | None
    """This is added to the model's own bias."""
