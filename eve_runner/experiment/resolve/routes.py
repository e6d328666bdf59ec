"""Which of its mode's fusions a protocol rules out."""

from eve_plugins.sites.architecture import Architecture
from eve_plugins.sites.site import Location
from eve_runner.experiment.records.sites import layers_of, locate_site
from eve_runner.experiment.records.stored import ExperimentProtocol, Route, Unfused
from eve_runner.experiment.spec.analyses import variants
from eve_runner.experiment.spec.hooks import Hook
from eve_runner.experiment.spec.selectors import PromptFinal
from eve_runner.inputs.model import GGUF_NAME
from eve_runner.spec.tables import Mode


def route_of(mode: Mode, protocol: ExperimentProtocol, architecture: Architecture) -> Route:
    """Derive a protocol's route. `verify` holds stored routes to this, so its wording is part of the format."""
    hooks: list[Hook] = [*protocol.captures]
    hooks += [it for hook in protocol.interventions for it in variants(hook, protocol.sweep)]
    if table := protocol.patching:
        hooks += [Hook(id="patching", site=site, tokens=PromptFinal(), layers=table.layers) for site in table.sites]
    unfused: dict[str, set[int]] = {}
    if mode == "planned-fused" and architecture.activated:
        for hook in hooks:
            if locate_site(hook.id, hook.site, architecture) == Location("output", architecture.activated):
                reason = f"{hook.id} is at {hook.site}, which the fusion removes"
                unfused.setdefault(reason, set()).update(layers_of(hook))
    notes = ["The model is a GGUF file, dequantized as it was loaded."] if GGUF_NAME in protocol.model.files else []
    return Route(mode, [Unfused("activation epilogue", sorted(it), reason) for reason, it in unfused.items()], notes)
