"""The checks that a plugin should pass before anyone trusts a run to it. They need no model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from eve_plugins import Options, PluginError, installed
from eve_plugins.contracts import Configurable
from eve_plugins.errors import NotInstalled, suggest
from eve_plugins.files import file_paths, pin_path, with_pins

CHECKED = ("quantizer", "repair", "site", "operation", "metric")


class ConformanceFinding(msgspec.Struct, frozen=True):
    check: str
    problem: str | None
    """This is None if the check passed."""


class Conformance(msgspec.Struct, frozen=True):
    kind: str
    name: str
    passed: bool
    findings: list[ConformanceFinding]

    def text(self) -> str:
        lines = [f"FAILED  {it.check}: {it.problem}" if it.problem else f"passed  {it.check}" for it in self.findings]
        return "\n".join(
            [*lines, f"The {self.kind} {self.name!r} {'conforms' if self.passed else 'does not conform'}."]
        )


def check_plugin(name: str, options: Mapping[str, Any] | None = None, kind: str | None = None) -> Conformance:
    """Try a plugin against its contract. `options` default to its `sample_options`; `kind` settles a shared name.

    The paths of files start at the working directory.
    """
    if kind is not None and kind not in CHECKED:
        raise PluginError(f"there are no checks for the kind {kind!r}; {suggest(kind, CHECKED)}")
    provided = installed().find(kind or _kind_of(name), name)
    checks: Mapping[str, Callable[[], None]]
    if provided.kind == "site":
        from eve_plugins.conformance.sites import site_checks

        checks = site_checks(provided.value)
    elif provided.kind in ("operation", "metric"):
        from eve_plugins.conformance.rows import metric_checks, operation_checks

        checks_of = operation_checks if provided.kind == "operation" else metric_checks
        checks = checks_of(provided.value, _chosen(provided.value, options))
    else:
        from eve_plugins.conformance.families import family_checks

        checks = family_checks(provided.value, _chosen(provided.value, options))
    findings = [ConformanceFinding(title, _problem(check)) for title, check in checks.items()]
    return Conformance(provided.kind, name, not any(it.problem for it in findings), findings)


def assert_conforms(name: str, **options: Any) -> None:
    """Raise AssertionError with every finding, as a test needs, if the plugin does not conform."""
    conformance = check_plugin(name, options)
    if not conformance.passed:
        raise AssertionError(conformance.text())


def _chosen(plugin: Configurable[Any], options: Mapping[str, Any] | None) -> Options:
    table = dict(options or plugin.sample_options)
    paths = file_paths(table, plugin.options)
    pins = {field: pin_path(field, Path(path).expanduser()) for field, path in paths.items()}
    try:
        return msgspec.convert(with_pins(table, pins), plugin.options)
    except msgspec.ValidationError as error:
        raise PluginError(f"the options of {plugin.name!r} are not valid: {error}") from None


def _kind_of(name: str) -> str:
    known = [it for it in installed().provided if it.kind in CHECKED]
    kinds = sorted({it.kind for it in known if it.name == name})
    if not kinds:
        nearest = suggest(name, {it.name for it in known})
        raise NotInstalled(f"no plugin that has checks is called {name!r}; {nearest}{installed().failures()}")
    if len(kinds) > 1:
        raise PluginError(f"{name!r} is of several kinds ({', '.join(kinds)}); give its kind")
    return kinds[0]


def _problem(check: Callable[[], None]) -> str | None:
    try:
        check()
    except Exception as error:  # whatever the plugin raises is the finding
        what = str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
        return "; ".join([what, *getattr(error, "__notes__", [])])
    return None
