"""The hooks that a module in the `eve` entry-point group may implement."""

from collections.abc import Sequence

import pluggy

from eve_plugins.contracts import AnyQuantizer, AnyRepair
from eve_plugins.sites.architecture import Architecture
from eve_plugins.sites.site import HookSite

GROUP = "eve"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def eve_quantizers() -> Sequence[AnyQuantizer]:
    """Quantizer families. List an old wire version beside the new one to keep its frames readable."""
    raise NotImplementedError


@hookspec
def eve_repairs() -> Sequence[AnyRepair]:
    """Repair families."""
    raise NotImplementedError


@hookspec
def eve_architectures() -> Sequence[Architecture]:
    """Architecture tables, one for each `model_type` of transformers."""
    raise NotImplementedError


@hookspec
def eve_sites() -> Sequence[HookSite]:
    """Hook sites: the tensors that an experiment can capture and change."""
    raise NotImplementedError
