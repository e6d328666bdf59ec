"""What a plugin implements and how it is found. Importing this loads no torch."""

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
