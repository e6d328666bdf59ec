"""Getting a finished study's candidate back out of the store. Loads no torch."""

from collections.abc import Iterable

import msgspec

from eve_plugins import PluginError, installed
from eve_plugins.errors import suggest
from eve_runner.eeb1.envelope import (
    EnvelopeHeader,
    NotAsScored,
    Piece,
    decode,
    read_envelope,
    require_scored,
    state_of,
)
from eve_runner.engine.projection import Replacement
from eve_runner.errors import EveError
from eve_runner.inputs.model import ModelPin
from eve_runner.runs.archives import archived_candidate, read_decoded
from eve_runner.study.records.protocol import StudyProtocol
from eve_runner.study.records.stored import Catalog, Envelope, StudyReceipt, StudyResult
from eve_store import Link, Reader


class FoundCandidate(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    envelope: Link
    result: Link
    model: ModelPin
    packages: tuple[str, ...]
    """The plugin packages that decode it."""


def find_candidate(store: Reader, ref: str | Link, name: str) -> FoundCandidate:
    """`name` is a candidate's, or else a role's, which stands for its winner."""
    link = store.resolve(ref) if isinstance(ref, str) else ref
    if store.kind(link) != StudyReceipt.__struct_config__.tag:
        raise EveError(f"{ref} is not a study, so it has no candidates")
    receipt = store.load(link, StudyReceipt)
    catalog = store.load(store.load(receipt.result, StudyResult).catalog, Catalog)
    name = resolve_name(catalog, name)
    envelope = catalog.by_name[name].envelope
    described = store.load(envelope, Envelope)
    if not store.has(described.data):
        raise EveError(
            f"the envelope of {name} is private and not in this store; give it with --input, or run `eve reproduce`"
        )
    try:
        packages = decoding_packages(described.header)
    except PluginError as error:
        if not archived_candidate(store, envelope):
            raise EveError(f"{name} cannot be decoded: {error}") from None
        packages = ()
    model = store.load(receipt.protocol, StudyProtocol).model
    return FoundCandidate(name=name, envelope=envelope, result=receipt.result, model=model, packages=packages)


def resolve_name(catalog: Catalog, name: str) -> str:
    found = name if name in catalog.by_name else catalog.roles.get(name)
    if found is None and name in catalog.roles:
        raise EveError(f"no candidate fits under the cap of the role {name!r}")
    if found is None:
        raise EveError(
            f"the study has no candidate or role {name!r}; {suggest(name, [*catalog.by_name, *catalog.roles])}"
        )
    return found


def decoding_packages(header: EnvelopeHeader) -> tuple[str, ...]:
    frames = [it for it in header.frames if it.kind != "tables"]  # those are their quantizer's
    return tuple(sorted({installed().find(it.kind, it.family, it.wire_version).package for it in frames}))


def pieces(store: Reader, envelope: Link) -> list[Piece]:
    return read_envelope(store.read_bytes(store.load(envelope, Envelope).data))[1]


def first_changed(decoded: Iterable[Replacement]) -> int:
    """Gives the first block that must be run again. A table counts as the first."""
    return max(0, min(it.projection.block for it in decoded))


def replacements(store: Reader, envelope: Link) -> list[Replacement]:
    """Gives what `Model.installed` takes, decoded from the envelope's bytes alone and held to its recorded state.

    Where its plugin is missing or has changed, an archive's copy serves.
    """
    described, frames = store.load(envelope, Envelope), pieces(store, envelope)
    try:
        decoded = list(decode(frames))
        require_scored(described.header, state_of(decoded), described.state)
    except (PluginError, NotAsScored):
        if archived := archived_candidate(store, envelope):
            return read_decoded(store, archived)
        raise
    return decoded
