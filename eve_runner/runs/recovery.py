"""Finding a recorded run's inputs again, by content."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from eve_plugins.files import pin_path, substitute
from eve_runner.errors import InputsMissing, SpecError, explained
from eve_runner.inputs.model import ModelPin, PinnedModel, pin_model
from eve_runner.inputs.pins import Source, pin_file
from eve_runner.runs.provenance import Host, Provenance
from eve_runner.spec.reading import SpecDocument, set_field
from eve_runner.spec.tables import ExpectedFile, ModelTable
from eve_store import Store

# By the key that names a source on the Hub: all the keys that a local path takes the place of.
HUB_KEYS = {"id": ("id", "revision"), "dataset": ("dataset", "config", "split", "revision")}
OPTION_FIELDS = ("bases[", "repairs[")
"""How the field of a file that a family's option names begins."""


class Recovered(msgspec.Struct, frozen=True):
    paths: dict[str, Path]
    """Each input's place, by field. A Hub source is here only if a given path or an archive holds its files."""
    missing: list[str]
    """A sentence for each input that was not found."""


def is_plain_file(field: str) -> bool:
    """Says whether a field that names a file is recovered as just that: not as a Hub source, an option or prompts."""
    return field.rpartition(".")[2] not in HUB_KEYS and not field.startswith(("model.", "inputs[", *OPTION_FIELDS))


def recover_inputs(store: Store, provenance: Provenance, given: Sequence[Path]) -> Recovered:
    """Look in the `given` paths, where the run itself found each input, in the store's archives, then on the Hub."""
    from eve_runner.runs.archives import archived_input

    recorded = store.load(provenance.host, Host).paths if store.has(provenance.host) else {}
    paths, missing = {}, []
    for field, source in provenance.needed_sources.items():
        places = [*given, *([Path(recorded[field])] if field in recorded else [])]
        found = next((match for place in places if (match := _holding(place, field, source))), None)
        if not found and (folder := archived_input(store, source)):
            found = folder / next(iter(source.files)) if len(source.files) == 1 else folder
        if found:
            paths[field] = found.absolute()
        elif (why := _not_on_hub(field, source)) is not None:
            pins = ", ".join(f"{name} (SHA-256 {pin.sha256[:12]})" for name, pin in source.files.items())
            missing.append(f"{field}: {why}no path holds {pins}; give one with --input")
    return Recovered(paths, missing)


def restore_document(
    store: Store, provenance: Provenance, table: dict[str, Any], given: Sequence[Path]
) -> SpecDocument:
    """Points a stored spec's paths at what was found, and holds its Hub sources to their commits."""
    recovered = recover_inputs(store, provenance, given)
    if recovered.missing:
        raise InputsMissing(recovered.missing)
    options = {field: str(path) for field, path in recovered.paths.items() if field.startswith(OPTION_FIELDS)}
    for field, source in provenance.needed_sources.items():
        if field in options:
            continue
        parent, _, key = field.rpartition(".")
        path = recovered.paths.get(field)
        changes: dict[str, str | None]
        if path is None:
            changes = {"revision": source.commit}
        elif key in HUB_KEYS and (key == "id" or path.is_file()):
            changes = {**dict.fromkeys(HUB_KEYS[key]), "path": str(path)}
        else:
            changes = {key: str(path)}
        for name, value in changes.items():
            set_field(table, f"{parent}.{name}", value)
    return SpecDocument(substitute(table, options) if options else table, None, Path.cwd())


def recover_model(store: Store, provenance: Provenance, pin: ModelPin, given: Sequence[Path]) -> PinnedModel:
    """Finds the model of a recorded run, and none of its other inputs."""
    sources = {field: source for field, source in provenance.sources.items() if field in ("model.id", "model.path")}
    table = {"model": {"id": sources["model.id"].name} if "model.id" in sources else {}}
    restore_document(store, msgspec.structs.replace(provenance, sources=sources), table, given)
    files = {name: ExpectedFile(size=file.size, sha256=file.sha256) for name, file in pin.files.items()}
    pinned = pin_model(ModelTable(**table["model"], files=files), Path.cwd())
    if pinned.pin != pin:
        raise InputsMissing([f"{pinned.folder} holds other model files besides the recorded ones"])
    return pinned


def recover_option_files(store: Store, provenance: Provenance, given: Sequence[Path]) -> None:
    """Put at hand the files that a recorded study's options pin, for its fitting steps to run from the protocol."""
    sources = {field: source for field, source in provenance.sources.items() if field.startswith(OPTION_FIELDS)}
    recovered = recover_inputs(store, msgspec.structs.replace(provenance, sources=sources), given)
    if recovered.missing:
        raise InputsMissing(recovered.missing)
    for field, path in recovered.paths.items():
        pin_path(field, path)


def _not_on_hub(field: str, source: Source) -> str | None:
    """Gives None if the Hub or its cache can supply the source. Nothing is downloaded yet."""
    if source.commit is None:
        return ""
    from huggingface_hub import HfApi, try_to_load_from_cache

    cached = (try_to_load_from_cache(source.name, name, revision=source.commit) for name in source.files)
    if field == "model.id" and all(isinstance(file, str) for file in cached):
        return None
    kind = "model" if field == "model.id" else "dataset"
    try:
        with explained(field, source.name):
            HfApi().repo_info(source.name, revision=source.commit, repo_type=kind, timeout=20)
    except SpecError as error:
        return f"{error.problem[:200]}; "
    return None


def _holding(place: Path, field: str, source: Source) -> Path | None:
    """Gives the file or folder at `place` that has the source's content. A single file may have any name."""
    is_dataset = field.endswith(".dataset") and not field.startswith(OPTION_FIELDS)
    if is_dataset and place.is_dir():  # pinned by its text, which only loading it can check
        return place if place.resolve().name == source.name else None
    if len(source.files) == 1:
        ((name, pin),) = source.files.items()
        file = place / name if place.is_dir() else place
        return file if file.is_file() and file.stat().st_size == pin.size and pin_file(file) == pin else None
    matches = all((place / name).is_file() and pin_file(place / name) == pin for name, pin in source.files.items())
    return place if matches else None
