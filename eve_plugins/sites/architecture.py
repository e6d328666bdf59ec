"""Defines an architecture table: where a transformers model keeps its parts, and how large they are."""

from collections.abc import Mapping
from typing import Any

import msgspec

from eve_plugins.errors import PluginError


class Dimensions(msgspec.Struct, frozen=True):
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    positions: int
    final_width: int
    """What enters the head: `width`, unless the model projects it first."""

    def shape(self, projection: str) -> tuple[int, int]:
        """Return a projection's [out, in]."""
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        return {
            "q": (queries, self.width),
            "k": (keys, self.width),
            "v": (keys, self.width),
            "o": (self.width, queries),
            "gate": (self.mlp_width, self.width),
            "up": (self.mlp_width, self.width),
            "down": (self.width, self.mlp_width),
            "embeddings": (self.vocabulary, self.final_width),
            "head": (self.vocabulary, self.final_width),
        }[projection]


class ConfigKeys(msgspec.Struct, frozen=True):
    """What config.json calls each dimension."""

    layers: str = "num_hidden_layers"
    width: str = "hidden_size"
    mlp_width: str = "intermediate_size"
    heads: str = "num_attention_heads"
    positions: str = "max_position_embeddings"


class Linear(msgspec.Struct, frozen=True):
    """One linear module of a block, and the projections (q, k, v, o, gate, up, down) whose rows it holds."""

    path: str
    holds: tuple[str, ...]
    interleaved: bool = False
    """The rows go head by head (q, k, v, q, k, v, ...) and not projection by projection."""
    bias_switch: str | None = None
    """The config key that gives the module a bias, if any does."""


class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    """Says where one kind of transformers model keeps its parts.

    Paths are dotted module names: from the model for `blocks`, `final` and `head`, else from a block.
    """

    name: str
    """The `model_type` of config.json."""
    blocks: str
    final: tuple[str, ...]
    """What the last block's output goes through before the head. A module that a config leaves out is skipped."""
    head: str = "lm_head"
    linears: tuple[Linear, ...]
    activation: str
    activated: str | None
    """The linear module whose whole output goes to `activation` and nowhere else, so that the two can be fused."""
    after_attention: str | None = None
    """The norm between the attention's projection and the residual stream, if there is one."""
    after_mlp: str | None = None
    transposed: bool = False
    """The linear modules store [in, out]."""
    keys: ConfigKeys = ConfigKeys()

    @property
    def projections(self) -> tuple[str, ...]:
        return tuple(name for linear in self.linears for name in linear.holds)

    def linear(self, projection: str) -> Linear:
        (linear,) = (linear for linear in self.linears if projection in linear.holds)
        return linear

    def block_weights(self, dimensions: Dimensions) -> int:
        """Count the weights in the projections of one block."""
        return sum(rows * columns for rows, columns in map(dimensions.shape, self.projections))

    def rows(self, projection: str, dimensions: Dimensions) -> list[int]:
        """Return the rows of its module's [out, in] weight that a projection occupies."""
        linear = self.linear(projection)
        index, count = linear.holds.index(projection), dimensions.shape(projection)[0]
        if linear.interleaved:
            run = dimensions.head_width
            return [(row // run * len(linear.holds) + index) * run + row % run for row in range(count)]
        start = sum(dimensions.shape(name)[0] for name in linear.holds[:index])
        return list(range(start, start + count))

    def dimensions(self, config: Mapping[str, Any]) -> Dimensions:
        """Read the sizes from a parsed config.json."""
        # Past its original length, LongRoPE changes the rotation of every position, and so what came before.
        rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
        stable = {**config, **rope}.get("original_max_position_embeddings") if "long_factor" in rope else None
        try:
            width, heads = config[self.keys.width], config[self.keys.heads]
            return Dimensions(
                layers=config[self.keys.layers],
                width=width,
                mlp_width=config.get(self.keys.mlp_width) or 4 * width,
                heads=heads,
                kv_heads=config.get("num_key_value_heads") or heads,
                head_width=config.get("head_dim") or width // heads,
                vocabulary=config["vocab_size"],
                positions=stable or config[self.keys.positions],
                final_width=config.get("word_embed_proj_dim") or width,
            )
        except KeyError as error:
            raise PluginError(f"the {self.name} model's config.json has no {error}") from None
