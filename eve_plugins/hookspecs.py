"""The hooks that a module in the `eve` entry-point group may implement."""

from collections.abc import Sequence
from typing import Any

import msgspec
import pluggy

from eve_plugins.contracts import AnyQuantizer, AnyRepair
from eve_plugins.exports import ExportFormat
from eve_plugins.metrics.metric import Metric
from eve_plugins.operations.operation import Operation
from eve_plugins.sites.architecture import Architecture
from eve_plugins.sites.site import HookSite

GROUP = "eve"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


class NamedRunKind(msgspec.Struct, frozen=True, kw_only=True):
    """The base of `eve_runner.RunKind`, and all that the registry knows of one."""

    name: str


@hookspec
def eve_run_kinds() -> Sequence[NamedRunKind]:
    """Kinds of run, each an `eve_runner.RunKind`."""
    raise NotImplementedError


@hookspec
def eve_quantizers() -> Sequence[AnyQuantizer]:
    """Return quantizer families. List an old wire version beside the new one to keep its frames readable."""
    raise NotImplementedError


@hookspec
def eve_repairs() -> Sequence[AnyRepair]:
    """Return repair families."""
    raise NotImplementedError


@hookspec
def eve_architectures() -> Sequence[Architecture]:
    """Return architecture tables, one for each `model_type` of transformers."""
    raise NotImplementedError


@hookspec
def eve_sites() -> Sequence[HookSite]:
    """Return hook sites: the tensors that an experiment can capture and change."""
    raise NotImplementedError


@hookspec
def eve_operations() -> Sequence[Operation[Any]]:
    """Return operations, which interventions apply to rows."""
    raise NotImplementedError


@hookspec
def eve_metrics() -> Sequence[Metric[Any]]:
    """Return metrics, which patching and a sweep's effect measure."""
    raise NotImplementedError


@hookspec
def eve_export_formats() -> Sequence[ExportFormat[Any]]:
    """Return formats, in which `eve export` writes a study's candidate."""
    raise NotImplementedError


@hookspec
def eve_libraries() -> Sequence[str]:
    """Return the distributions that this module's plugins compute with, whose versions then go into step keys."""
    raise NotImplementedError
