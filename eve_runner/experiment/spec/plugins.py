"""The operations and metrics that an experiment names, each of which a plugin provides."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import UNSET
from msgspec.structs import replace

from eve_runner.errors import SpecError
from eve_runner.experiment.spec.analyses import DEFAULT_METRIC, Effect, Patching, Sweep, metric_of
from eve_runner.experiment.spec.experiment import ExperimentSpec
from eve_runner.experiment.spec.hooks import Intervention
from eve_runner.spec.plugin_tables import PluginTable, provider_of, resolve_table, with_version
from eve_runner.spec.reading import Default

Measured = TypeVar("Measured", Patching, Effect)


def resolve_plugins(spec: ExperimentSpec, recorded: bool) -> tuple[ExperimentSpec, list[Default]]:
    """Return the spec with its operations and metrics as they are stored, and the defaults that they took."""
    defaults: list[Default] = []

    def resolved(field: str, kind: str, table: PluginTable) -> PluginTable:
        stored, applied = resolve_table(field, kind, with_version(table) if recorded else table)
        defaults.extend(applied)
        return stored

    def with_metric(field: str, table: Measured) -> Measured:
        if table.metric is UNSET:
            defaults.append(Default(f"{field}.metric.kind", DEFAULT_METRIC["kind"]))
            return table
        metric = resolved(f"{field}.metric", "metric", table.metric)
        # Writing out the default asks the same question, so it gives the same protocol.
        return replace(table, metric=UNSET if metric == DEFAULT_METRIC else metric)

    interventions = [
        replace(hook, operation=resolved(f"interventions[{at}].operation", "operation", hook.operation))
        for at, hook in enumerate(spec.interventions)
    ]
    patching, sweep = spec.patching and with_metric("patching", spec.patching), spec.sweep
    if sweep and sweep.effect:
        sweep = replace(sweep, effect=with_metric("sweep.effect", sweep.effect))
    return replace(spec, interventions=interventions, patching=patching, sweep=sweep), defaults


def named_plugins(
    interventions: Sequence[Intervention], patching: Patching | None, sweep: Sweep | None
) -> Iterator[tuple[str, PluginTable]]:
    """Yield the kind and the table of each operation and metric."""
    yield from (("operation", hook.operation) for hook in interventions)
    yield from (("metric", metric_of(table)) for table in (patching, sweep and sweep.effect) if table)


def strength(operation: PluginTable) -> float | None:
    """Return the value that `sweep.alphas` would replace, or None if the operation declares no strength."""
    option = provider_of("operation", operation).value.strength
    return None if option is None else float(operation[option])


def at_strength(hook: Intervention, alpha: float) -> Intervention:
    """Set the intervention's strength, if its operation declares one."""
    if (option := provider_of("operation", hook.operation).value.strength) is None:
        return hook
    return replace(hook, operation=hook.operation | {option: alpha})


def check_strengths(hook: Intervention, alphas: Sequence[float]) -> None:
    for at, alpha in enumerate(alphas):
        try:
            resolve_table("operation", "operation", with_version(at_strength(hook, alpha).operation))
        except SpecError as error:
            raise SpecError(f"sweep.alphas[{at}]", f"does not suit {hook.id}: {error}") from None
