"""Tying to a study's protocol what a report or a release shows beside it: the spec, and the pins of its inputs."""

from typing import Any

import msgspec

from eve_plugins.files import substitute
from eve_runner.graph.divergence import differing_paths
from eve_runner.runs.checks import require
from eve_runner.runs.recovery import OPTION_FIELDS
from eve_runner.study.records.finished import RecordedStudy
from eve_runner.study.records.protocol import BaseTerms, RepairTerms, StudyProtocol, WindowTerms
from eve_store import link_to


def check_spec(run: RecordedStudy) -> str:
    # An option that names a file has its name in the spec, and its hash in the protocol.
    sources = {field: it for field, it in run.provenance.sources.items() if field.startswith(OPTION_FIELDS)}
    pins = {field: msgspec.to_builtins(pin) for field, it in sources.items() for pin in it.files.values()}
    table, protocol = substitute(run.spec_table(), pins), run.protocol
    fresh = table["data"]["fresh"]
    windows = [table["data"]["calibration"], *(fresh if isinstance(fresh, list) else [fresh])]
    layers, blocks = protocol.model.dimensions.layers, table["target"]["blocks"]
    stated = table | {
        "windows": [{"id": protocol.calibration.id} | it for it in windows],
        "target": table["target"] | {"blocks": list(range(layers)) if blocks == "all" else sorted(set(blocks))},
    }
    owed = _as_a_spec(protocol, run.receipt.name)
    paths = list(differing_paths(_resolved(stated, owed), owed))
    require(not paths, f"the spec and the protocol disagree at {', '.join(paths)}")
    placed = [it.placement for it in run.trace.environments.values() if it.placement]
    placements = {(it.device, it.dtype, it.tf32) for it in placed}
    execution = run.execution
    require(
        placements == {(execution.device, execution.dtype, execution.tf32)}, "the steps ran as the spec does not say"
    )
    return "the recorded spec asks the protocol's question, on the device and in the precision of the steps"


def check_pins(run: RecordedStudy) -> str:
    sources, pin = run.provenance.sources, run.protocol.model
    shown = [sources[field].files for field in ("model.id", "model.path") if field in sources]
    require(shown == [pin.files], "the provenance names other files than those of the protocol's model")
    for name in run.catalog.by_name:
        require(run.envelope(name).header.model == link_to(pin).id, f"the envelope of {name} is for another model")
    return "the protocol, the provenance and every envelope name one model"


def _as_a_spec(protocol: StudyProtocol, name: str) -> dict[str, Any]:
    def method(terms: BaseTerms | RepairTerms) -> dict[str, Any]:
        table, used = msgspec.structs.asdict(terms), terms.method
        return (
            {key: it for key, it in table.items() if key not in ("method", "retunes")}
            | used.options
            | {"family": used.family}
        )

    def window(terms: WindowTerms) -> dict[str, Any]:
        table = {key: it for key, it in msgspec.structs.asdict(terms).items() if key not in ("contexts", "sha256")}
        return table | {"tokens": terms.tokens, "sampled": terms.sha256 is None}

    tables = {name: name in protocol.projections for name in ("embeddings", "head")}
    return {
        "study": {"name": name, "seed": protocol.seed},
        "windows": [window(it) for it in protocol.windows],
        "target": {"blocks": protocol.blocks, **tables},
        "bases": [method(it) for it in protocol.bases],
        "repairs": [method(it) for it in protocol.repairs],
        "roles": msgspec.to_builtins(protocol.roles),
        "tolerances": msgspec.to_builtins(protocol.tolerances),
    }


def _resolved(stated: Any, owed: Any, key: str = "") -> Any:
    """Keeps the parts of a spec that the protocol has too. What `all` came to is not for this check to say."""
    if isinstance(stated, dict) and isinstance(owed, dict):
        return {name: _resolved(stated.get(name), it, name) for name, it in owed.items()}
    if isinstance(stated, list) and isinstance(owed, list) and len(stated) == len(owed):
        return [_resolved(*pair) for pair in zip(stated, owed, strict=True)]
    return owed if stated == "all" and key in ("tokens", "bases") else stated
