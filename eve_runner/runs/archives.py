"""What an archive stores, and taking inputs and decoded weights back out of one that was unpacked."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from eve_runner.eeb1.envelope import state_of
from eve_runner.engine.projection import Projection, Replacement
from eve_runner.errors import EveError
from eve_runner.inputs.pins import FilePin, Source
from eve_store import Link, Reader, Record, checkout, file_name, leaves


class DecodedProjection(msgspec.Struct, frozen=True):
    projection: str
    weight: Link
    bias: Link | None


class Decoded(msgspec.Struct, frozen=True):
    envelope: Link
    projections: list[DecodedProjection]


class Archive(Record, tag="eve.archive.v1", frozen=True, kw_only=True):
    provenance: Link
    inputs: dict[str, Link]
    """Holds, by the field of the spec, a folder with that source's files."""
    decoded: dict[str, Decoded]
    """The decoded weights, by candidate."""
    files: Link
    """The inputs, the source and the dependencies' versions, as one folder for `eve-store checkout`."""


def archives(store: Reader) -> Iterator[Archive]:
    """Yields the store's archives, those imported under a prefix too."""
    for name in store.refs.names():
        link = store.refs.get(name) if re.search("(?:^|/)archives/[^/]+$", name) else None
        if link and store.has(link) and store.kind(link) == Archive.__struct_config__.tag:
            yield store.load(link, Archive)


def archived_input(store: Reader, source: Source) -> Path | None:
    """Gives a temporary folder with the source's files, which lasts as long as the process."""
    for folder in (it for archive in archives(store) for it in archive.inputs.values()):
        if folder_pins(store, folder) == source.files:
            path = Path(_scratch().name, folder.id)
            return path if path.exists() else checkout(store, folder, path).path
    return None


def origin_of(store: Reader, path: Path) -> Path | Link:
    """Gives the stored folder that `archived_input` wrote this path from, and any other path as it is.

    The temporary folder is closed to everyone else, which says nothing of who may read the files.
    """
    if not _scratch.cache_info().currsize or not path.is_relative_to(_scratch().name):
        return path
    id = path.relative_to(_scratch().name).parts[0]
    return next((it for archive in archives(store) for it in archive.inputs.values() if it.id == id), path)


def archived_candidate(store: Reader, envelope: Link) -> Decoded | None:
    return next((it for each in archives(store) for it in each.decoded.values() if it.envelope.id == envelope.id), None)


def read_decoded(store: Reader, decoded: Decoded) -> list[Replacement]:
    """No plugin is needed, and the weights are still held to the id of what was scored."""
    replacements = list(decoded_weights(store, decoded))
    if state_of(replacements) != scored_state(store, decoded):
        raise EveError("the archive's decoded weights are not the ones that were scored")
    return replacements


def scored_state(store: Reader, decoded: Decoded) -> str:
    return str(msgspec.json.decode(store.read_record(decoded.envelope))["state"])


def decoded_weights(store: Reader, decoded: Decoded) -> Iterator[Replacement]:
    for it in decoded.projections:
        bias = store.read_array(it.bias) if it.bias else None
        yield Replacement(Projection.parse(it.projection), store.read_array(it.weight), bias)


def folder_pins(store: Reader, folder: Link) -> dict[str, FilePin]:
    files = {name: link for leaf in leaves(store.load_directory, folder) for name, link in leaf.files.items()}
    contents = {file_name(name): store.describe(link) for name, link in files.items()}
    return {name: FilePin(it.size, getattr(it, "sha256", "")) for name, it in contents.items()}


@cache
def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="eve-inputs-")
