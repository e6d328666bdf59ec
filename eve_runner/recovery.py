"""Finding a recorded run's local inputs again, by content."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from eve_runner.inputs.pins import Source, pin_file
from eve_runner.provenance import Host, Provenance
from eve_store import Store


class Recovered(msgspec.Struct, frozen=True):
    paths: dict[str, Path]
    """By the field of the spec. A Hub source is here only if a given path holds its files."""
    missing: list[str]
    """A sentence for each local input that was not found."""


def recover_inputs(store: Store, provenance: Provenance, given: Sequence[Path]) -> Recovered:
    """Look in the `given` paths, then where the run itself found each input, if the store knows that."""
    recorded = store.load(provenance.host, Host).paths if store.has(provenance.host) else {}
    paths, missing = {}, []
    for field, source in provenance.sources.items():
        places = [*given, *([Path(recorded[field])] if field in recorded else [])]
        if found := next((match for place in places if (match := _holding(place, source))), None):
            paths[field] = found.absolute()
        elif source.commit is None:
            pins = ", ".join(f"{name} (SHA-256 {pin.sha256[:12]})" for name, pin in source.files.items())
            missing.append(f"{field}: no path holds {pins}; give one with --input")
    return Recovered(paths, missing)


def _holding(place: Path, source: Source) -> Path | None:
    """The file or folder at `place` that has the source's content. A single file may have any name."""
    if len(source.files) == 1:
        ((name, pin),) = source.files.items()
        file = place / name if place.is_dir() else place
        return file if file.is_file() and file.stat().st_size == pin.size and pin_file(file) == pin else None
    matches = all((place / name).is_file() and pin_file(place / name) == pin for name, pin in source.files.items())
    return place if matches else None
