"""A hook site: what the MLP's `up` projection reads."""

from eve_plugins import Descriptor, HookSite, Location, hookimpl


class MlpInput(HookSite):
    descriptor = Descriptor(name="mlp-input", order=25, tensor="What the MLP's up projection reads.")

    def locate(self, architecture):
        return Location("input", architecture.linear("up").path)

    def width(self, dimensions):
        return dimensions.width


@hookimpl
def eve_sites():
    return [MlpInput()]
