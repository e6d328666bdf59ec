"""Naming a projection, and what takes its place in a candidate. Loads no torch."""

from __future__ import annotations

from typing import NamedTuple

from eve_plugins import Array


class Projection(NamedTuple):
    """Written `0.down`. A fused QKV module holds three."""

    block: int
    name: str

    def __str__(self) -> str:
        return f"{self.block}.{self.name}"

    @classmethod
    def parse(cls, text: str) -> Projection:
        block, _, name = text.partition(".")
        return cls(int(block), name)


class Replacement(NamedTuple):
    projection: Projection
    weight: Array
    """FP32 [out, in], in place of the model's own."""
    bias: Array | None
    """Added to the model's own."""
