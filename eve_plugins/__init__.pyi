from .contracts import (
    AnyQuantizer as AnyQuantizer,
    AnyRepair as AnyRepair,
    Array as Array,
    Base as Base,
    Correction as Correction,
    Grid as Grid,
    Gridded as Gridded,
    Group as Group,
    GroupQuantizer as GroupQuantizer,
    Options as Options,
    Parameter as Parameter,
    Quantizer as Quantizer,
    Repair as Repair,
    Rescalable as Rescalable,
    Retuning as Retuning,
    Shape as Shape,
    Statistic as Statistic,
    Statistics as Statistics,
)
from .errors import FrameError as FrameError, PluginError as PluginError
from .exports import ExportedCandidate as ExportedCandidate, ExportFormat as ExportFormat
from .files import PinnedFile as PinnedFile
from .hookspecs import NamedRunKind as NamedRunKind, hookimpl as hookimpl
from .metrics.metric import Answers as Answers, Metric as Metric
from .operations.operation import Operation as Operation
from .registry import Registry as Registry, installed as installed, use_plugin as use_plugin
from .sites.architecture import (
    Architecture as Architecture,
    ConfigKeys as ConfigKeys,
    Dimensions as Dimensions,
    Linear as Linear,
)
from .sites.site import Descriptor as Descriptor, HookSite as HookSite, Location as Location
from .wire import FrameReader as FrameReader, FrameWriter as FrameWriter
