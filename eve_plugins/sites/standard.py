"""The built-in hook sites. Their descriptors are frozen: `schemas/experiment/hook-sites.json` holds them."""

from collections.abc import Callable
from dataclasses import dataclass

from eve_plugins import PluginError, hookimpl
from eve_plugins.sites.architecture import Architecture, Dimensions
from eve_plugins.sites.site import Descriptor, HookSite, Location


@dataclass(frozen=True)
class _Site(HookSite):
    descriptor: Descriptor
    location: Callable[[Architecture], Location]
    columns: Callable[[Dimensions], int] = lambda dimensions: dimensions.width

    def locate(self, architecture: Architecture) -> Location:
        return self.location(architecture)

    def width(self, dimensions: Dimensions) -> int:
        return self.columns(dimensions)


def _pre_activation(architecture: Architecture) -> Location:
    if architecture.activated is None:
        raise PluginError(f"no module of {architecture.name} gives the activation's input alone")
    return Location("output", architecture.activated)


SITES = (
    _Site(
        Descriptor(name="residual-pre-attention", order=0, tensor="The block's input, ahead of its first norm."),
        lambda _: Location("input"),
    ),
    _Site(
        Descriptor(
            name="attention-heads", order=10, per_head=True, tensor="The heads' outputs, ahead of their projection."
        ),
        lambda architecture: Location("input", architecture.linear("o").path),
        lambda dimensions: dimensions.heads * dimensions.head_width,
    ),
    _Site(
        Descriptor(name="attention-output", order=20, tensor="What attention is about to add to the residual stream."),
        lambda architecture: Location("output", architecture.after_attention or architecture.linear("o").path),
    ),
    _Site(
        Descriptor(name="mlp-pre-activation", order=30, tensor="The input of the MLP's activation function."),
        _pre_activation,
        lambda dimensions: dimensions.mlp_width,
    ),
    _Site(
        Descriptor(name="mlp-output", order=40, tensor="What the MLP is about to add to the residual stream."),
        lambda architecture: Location("output", architecture.after_mlp or architecture.linear("down").path),
    ),
    _Site(
        Descriptor(name="residual-post-mlp", order=50, tensor="The block's output, with both additions done."),
        lambda _: Location("output"),
    ),
    _Site(
        Descriptor(name="final-norm-output", order=60, per_layer=False, tensor="What enters the head."),
        lambda _: Location("input"),
        lambda dimensions: dimensions.final_width,
    ),
    _Site(
        Descriptor(name="logits", order=70, per_layer=False, tensor="The head's output, ahead of sampling."),
        lambda _: Location("output"),
        lambda dimensions: dimensions.vocabulary,
    ),
)


@hookimpl
def eve_sites() -> tuple[HookSite, ...]:
    return SITES
