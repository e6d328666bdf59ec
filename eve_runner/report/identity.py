"""Writes the section that any run's report has: its pins and ids."""

from collections.abc import Iterator, Mapping

from eve_runner.graph.trace import Trace
from eve_runner.runs.document import Block, Cell, Heading, Points, ResultTable, counted
from eve_runner.runs.provenance import Provenance


def model_name(provenance: Provenance) -> str:
    return (provenance.sources.get("model.id") or provenance.sources["model.path"]).name


def pins_section(
    provenance: Provenance, trace: Trace, ids: Mapping[str, str], tokens: Mapping[str, str]
) -> Iterator[Block]:
    """`tokens` are the hashes of a study's windows."""
    yield Heading("Pins")
    yield ResultTable(
        "ids",
        "The run's ids. That of the receipt covers all the others.",
        ("id", "SHA-256"),
        [*ids.items()],
        ["SHA-256"],
    )
    pins: list[tuple[Cell, ...]] = [
        (field, name, pin.size, pin.sha256)
        for field, source in provenance.sources.items()
        for name, pin in source.files.items()
    ]
    pins += [("tokens", id, None, sha256) for id, sha256 in tokens.items()]
    code = {pair for step in trace.steps for pair in step.recipe.code.items()}
    pins += [("code", package, None, id) for package, id in sorted(code)]
    hub = [f" {it.name} is at commit {it.commit}." for it in provenance.sources.values() if it.commit]
    caption = "Everything that the run read." + "".join(dict.fromkeys(hub))
    yield ResultTable("pins", caption, ("input", "part", "bytes", "SHA-256"), pins, ["SHA-256"])
    environments = list(trace.environments.values())
    libraries = {f"{name} {version}" for it in environments for name, version in it.libraries.items()}
    routes = {
        f"{it.mode} in {it.placement.dtype} on {it.placement.device}, {it.kernels} kernels, "
        + counted(it.threads, "thread")
        for it in environments
        if it.placement
    }
    yield Points(
        [
            (
                "Software.",
                ", ".join([f"Eve {provenance.eve}", f"Python {provenance.python}", *sorted(libraries)]) + ".",
            ),
            ("Processor.", "; ".join(sorted({it.processor for it in environments})) + "."),
            ("Execution.", ("; ".join(sorted(routes)) or "No step ran a model") + "."),
        ]
    )
