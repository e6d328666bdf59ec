"""What can be checked of a hook site without a model."""

from collections.abc import Callable
from contextlib import suppress

from eve_plugins import HookSite, Location, PluginError, installed
from eve_plugins.conformance.families import noting, require
from eve_plugins.sites.architecture import Dimensions

SIZES = Dimensions(
    layers=2, width=24, mlp_width=56, heads=4, kv_heads=2, head_width=10, vocabulary=99, positions=16, final_width=24
)


def site_checks(site: HookSite) -> dict[str, Callable[[], None]]:
    def located() -> None:
        found = []
        for architecture in (it.value for it in installed().provided if it.kind == "architecture"):
            with noting(f"in {architecture.name}"), suppress(PluginError):
                found.append(site.locate(architecture))
                require(isinstance(found[-1], Location) and found[-1].side in ("input", "output"), "it is no Location")
        require(found, "every installed architecture is refused")

    def width() -> None:
        columns = site.width(SIZES)
        require(isinstance(columns, int) and columns > 0, f"its width is {columns!r}")
        require(not site.descriptor.per_head or columns % SIZES.heads == 0, "its width is no multiple of the heads")

    return {"located or refused in each architecture": located, "width": width}
