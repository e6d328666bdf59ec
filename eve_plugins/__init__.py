"""What a plugin implements and how it is found. Importing this loads no torch."""

from eve_plugins.contracts import (
    Array,
    Correction,
    Options,
    Parameter,
    Quantizer,
    Repair,
    Shape,
    Statistics,
)
from eve_plugins.errors import FrameError, PluginError
from eve_plugins.hookspecs import hookimpl
from eve_plugins.registry import Registry, installed
from eve_plugins.wire import FrameReader, FrameWriter

__all__ = [
    "Array",
    "Correction",
    "FrameError",
    "FrameReader",
    "FrameWriter",
    "Options",
    "Parameter",
    "PluginError",
    "Quantizer",
    "Registry",
    "Repair",
    "Shape",
    "Statistics",
    "hookimpl",
    "installed",
]
