"""An operation: set each row's component along a direction, as in clamping a feature."""

from eve_plugins import Operation, Options, hookimpl


class ClampOptions(Options, frozen=True):
    value: float = 0.0


class Clamp(Operation):
    name = "clamp-projection"
    options = ClampOptions
    takes_source = True
    strength = "value"

    def needs_direction(self, options):
        return True

    def apply(self, rows, source, original, options):
        return rows + (options.value - (rows * source).sum(-1, keepdim=True)) * source


@hookimpl
def eve_operations():
    return [Clamp()]
