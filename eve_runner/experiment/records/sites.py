"""Where a capture or an intervention is: its layers, positions and columns in a given model."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from eve_plugins import PluginError, installed
from eve_plugins.sites.architecture import Architecture, Dimensions
from eve_plugins.sites.site import Descriptor, Location
from eve_runner.errors import SpecError
from eve_runner.experiment.records.stored import Prompt
from eve_runner.experiment.spec.hooks import Capture, Hook, is_open_ended
from eve_runner.experiment.spec.selectors import AbsoluteToken, Indices, indices

H = TypeVar("H", bound=Hook)


def placed(field: str, hook: H, site: Descriptor, dimensions: Dimensions) -> H:
    """Return the hook with its layers and heads as lists, known to exist in the model."""
    layers = indices(f"{field}.layers", hook.layers, dimensions.layers) if site.per_layer else [0]
    heads = hook.heads and indices(f"{field}.heads", hook.heads, dimensions.heads, "head")
    return replace(hook, layers=layers, heads=heads)


def locate_site(field: str, name: str, architecture: Architecture) -> Location:
    try:
        return installed().site(name).value.locate(architecture)
    except PluginError as error:
        raise SpecError(field, str(error)) from None


def listed(selector: Indices | None) -> list[int]:
    """Return layers or heads that have been resolved, as the list that they are."""
    assert isinstance(selector, list)
    return selector


def layers_of(hook: Hook) -> list[int]:
    return listed(hook.layers)


def positions_of(hook: Hook, prompt: Prompt, new_tokens: int) -> Sequence[int]:
    count = len(prompt.tokens.ids)
    # A sweep over positions moves this selector, so the prompt's record of it may not be the one that applies.
    positions = [hook.tokens.index] if isinstance(hook.tokens, AbsoluteToken) else prompt.selections[hook.id].positions
    if is_open_ended(hook):
        return range(count + new_tokens)
    if isinstance(hook, Capture) and hook.storage == "full-tensor" and positions[0] < count:
        return range(count)
    return positions


def site_width(site: str, dimensions: Dimensions) -> int:
    return installed().site(site).value.width(dimensions)


def width_of(hook: Hook, dimensions: Dimensions) -> int:
    width = site_width(hook.site, dimensions)
    return width if hook.heads is None else len(listed(hook.heads)) * width // dimensions.heads


def head_columns(site: str, heads: Sequence[int], dimensions: Dimensions) -> list[int]:
    each = site_width(site, dimensions) // dimensions.heads
    return [head * each + column for head in heads for column in range(each)]
