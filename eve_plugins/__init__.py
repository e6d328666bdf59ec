"""What a plugin implements and how it is found. Nothing here loads torch.

Names are imported on first use, so that a command which needs no plugin does not pay for numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eve_plugins.contracts import (
        AnyQuantizer,
        AnyRepair,
        Array,
        Base,
        Correction,
        Grid,
        Gridded,
        Group,
        GroupQuantizer,
        Options,
        Parameter,
        Quantizer,
        Repair,
        Rescalable,
        Retuning,
        Shape,
        Statistic,
        Statistics,
    )
    from eve_plugins.errors import FrameError, PluginError
    from eve_plugins.hookspecs import hookimpl
    from eve_plugins.registry import Registry, installed, use_plugin
    from eve_plugins.sites.site import Descriptor, HookSite, Location
    from eve_plugins.wire import FrameReader, FrameWriter

_MODULES = {
    "contracts": "AnyQuantizer AnyRepair Array Base Correction Grid Gridded Group GroupQuantizer Options Parameter "
    "Quantizer Repair Rescalable Retuning Shape Statistic Statistics",
    "errors": "FrameError PluginError",
    "hookspecs": "hookimpl",
    "registry": "Registry installed use_plugin",
    "sites.site": "Descriptor HookSite Location",
    "wire": "FrameReader FrameWriter",
}

__all__ = [
    "AnyQuantizer",
    "AnyRepair",
    "Array",
    "Base",
    "Correction",
    "Descriptor",
    "FrameError",
    "FrameReader",
    "FrameWriter",
    "Grid",
    "Gridded",
    "Group",
    "GroupQuantizer",
    "HookSite",
    "Location",
    "Options",
    "Parameter",
    "PluginError",
    "Quantizer",
    "Registry",
    "Repair",
    "Rescalable",
    "Retuning",
    "Shape",
    "Statistic",
    "Statistics",
    "hookimpl",
    "installed",
    "use_plugin",
]

if not TYPE_CHECKING:  # Otherwise a misspelt name would pass the type checker.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(f"eve_plugins.{module}"), name)
        raise AttributeError(f"module 'eve_plugins' has no attribute {name!r}")
