"""`eve archive`: a run and everything outside the store that it depends on, as one private pack."""

from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from eve_runner import terminal
from eve_runner.errors import EveError, InputsMissing
from eve_runner.inputs import corpus
from eve_runner.inputs.hub import snapshot
from eve_runner.inputs.pins import Source
from eve_runner.release import layout
from eve_runner.runs.archive_checks import check_archive
from eve_runner.runs.archives import Archive, Decoded, DecodedProjection
from eve_runner.runs.kind import DecodedCandidate
from eve_runner.runs.provenance import Package, Provenance
from eve_runner.runs.receipt import load_receipt
from eve_runner.runs.recovery import recover_inputs
from eve_runner.runs.registry import kind_of_run
from eve_runner.spec.reading import table_of
from eve_store import (
    CheckContext,
    Link,
    Ref,
    Store,
    Transaction,
    file_name,
    leaves,
    now,
    pack,
    refs_for,
    refuse_existing,
    require_verified,
    verify,
)


class Archived(msgspec.Struct, frozen=True, kw_only=True):
    path: Path
    ref: str
    files_ref: str
    """Names the inputs, the source and the dependencies' versions, for `eve-store checkout`."""
    inputs: list[str]
    packages: list[str]
    candidates: list[str]
    bytes: int
    packed_bytes: int

    def text(self) -> str:
        sizes = f"{terminal.size(self.packed_bytes)}; {terminal.size(self.bytes)} unpacked"
        return terminal.fields(
            wrote=f"{self.path} ({sizes}). It is private.",
            run=self.ref,
            inputs=", ".join(self.inputs),
            source=", ".join(self.packages),
            decoded=", ".join(self.candidates) or None,
            files=self.files_ref,
        )


def archive(store: Store, ref: Ref, path: Path, given: Sequence[Path]) -> Archived:
    """The working store is only read: what is new goes through a scratch store beside the pack."""
    refuse_existing(path)
    require_verified(verify(store, ref.name), f"{ref.name} was not archived")
    if not store.has_all(ref.target):
        raise EveError(f"the private objects of {ref.name} are not in this store; archive a reproduction of it")
    kind, receipt = kind_of_run(store, ref.target), load_receipt(store, ref.target)
    spec, provenance = layout.spec_table(store, ref.target), store.load(receipt.provenance, Provenance)
    runs = [ref, *(it for id in kind.rests_on(store, ref.target) for it in refs_for(store, id).refs[:1])]
    with TemporaryDirectory(prefix=".tmp-", dir=path.parent) as folder:
        scratch, tree = Store(Path(folder, "store")), Path(folder, "files")
        (tree / "inputs").mkdir(parents=True)  # a run may have none
        _gather_inputs(store, provenance, spec, given, tree / "inputs")
        _gather_source(store, provenance, tree)
        with scratch.transaction() as tx:
            files = tx.put_tree(tree, follow_symlinks=True, pin=True).as_private()
            decoded = {it.name: _put_decoded(tx, it) for it in kind.archived(store, ref.target)}
        inputs = _folders(scratch, _folders(scratch, files)["inputs"])
        with scratch.transaction() as tx:
            link = tx.put_record(Archive(provenance=receipt.provenance, inputs=inputs, decoded=decoded, files=files))
        name = f"archives/{link.id[:16]}"
        added = [Ref(name, link.as_private(), now()), Ref(f"{name}-files", files, now())]
        both = store.joined_with(scratch, added)
        if faults := [it.detail for it in check_archive(CheckContext(both), link) if it.status != "passed"]:
            raise InputsMissing(faults)
        packed = pack(both, [it.name for it in (*runs, *added)], path, everything=True)
    return Archived(
        path=path,
        ref=ref.name,
        files_ref=added[1].name,
        inputs=list(inputs),
        packages=list(provenance.packages),
        candidates=list(decoded),
        bytes=packed.bytes,
        packed_bytes=packed.packed_bytes,
    )


def _gather_inputs(
    store: Store, provenance: Provenance, spec: dict[str, Any], given: Sequence[Path], into: Path
) -> None:
    """Links to where the files lie. A dataset is pinned by its text, so that is what is kept."""
    recovered = recover_inputs(store, provenance, given)
    if recovered.missing:
        raise InputsMissing(recovered.missing)
    for field, source in provenance.needed_sources.items():
        found = recovered.paths.get(field)
        if field.endswith(".dataset") and not (found and found.is_file()):
            content = _dataset_text(spec, field, source, found).encode()
            _place(into, field, *source.files).write_bytes(content)
            continue
        found = found or snapshot(field, source.name, source.commit, list(source.files))
        for name in source.files:
            _place(into, field, name).symlink_to(found / name if found.is_dir() else found)


def _dataset_text(spec: dict[str, Any], field: str, source: Source, folder: Path | None) -> str:
    table = table_of(spec, field)
    where = (str(folder or source.name), table.get("config"), table["split"], source.commit, table["column"])
    return corpus.read_dataset(field, Path.cwd(), *where).text


def _gather_source(store: Store, provenance: Provenance, into: Path) -> None:
    for package in provenance.packages.values():
        for name, link in store.load(package, Package).files.items():
            _place(into / "source", name).write_bytes(store.read_bytes(link))
    versions = sorted({f"{it.name}=={it.version}\n" for it in distributions()}, key=str.lower)
    heading = f"# Installed when this archive was made. The run itself used Python {provenance.python}.\n"
    (into / "requirements.txt").write_text(heading + "".join(versions))


def _place(root: Path, *names: str) -> Path:
    """The names come from a run, which may be a stranger's."""
    file = root.joinpath(*names)
    if not file.resolve().is_relative_to(root.resolve()):
        raise EveError(f"the run names a file outside its own folders: {'/'.join(names)}")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def _put_decoded(tx: Transaction, candidate: DecodedCandidate) -> Decoded:
    projections = [
        DecodedProjection(str(projection), tx.put_array(weight), None if bias is None else tx.put_array(bias))
        for projection, weight, bias in candidate.weights
    ]
    return Decoded(candidate.envelope, projections)


def _folders(store: Store, folder: Link) -> dict[str, Link]:
    return {file_name(name): it for leaf in leaves(store.load_directory, folder) for name, it in leaf.folders.items()}
