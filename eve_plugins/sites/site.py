"""Defines a hook site: a frozen description of one tensor, and the way to find it in an architecture."""

from abc import ABC, abstractmethod
from typing import Literal

import msgspec

from eve_plugins.sites.architecture import Architecture, Dimensions


class Descriptor(msgspec.Struct, frozen=True, kw_only=True):
    """What a run records of a site. A change of meaning needs a new version."""

    name: str
    version: int = 1
    tensor: str
    per_layer: bool = True
    order: int
    """Within one layer, a site fires after those of lower order. Sites of the head follow every layer."""
    per_head: bool = False
    """Its columns are the attention heads side by side, so a spec may choose among them."""


class Location(msgspec.Struct, frozen=True):
    """One side of a module. The tensor there must have one row for each token."""

    side: Literal["input", "output"]
    path: str = ""
    """The module's path starts at a block. Empty, it is the block itself, or the head if the site is not per layer."""


class HookSite(ABC):
    descriptor: Descriptor

    @property
    def name(self) -> str:
        return self.descriptor.name

    @abstractmethod
    def locate(self, architecture: Architecture) -> Location:
        """Return where the site's tensor is, or raise PluginError if the architecture has no such tensor."""

    @abstractmethod
    def width(self, dimensions: Dimensions) -> int: ...
