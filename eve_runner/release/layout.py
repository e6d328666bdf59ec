"""What a release holds, for the side that writes one and the side that checks one."""

from collections.abc import Mapping
from typing import Any

import msgspec

from eve_runner.graph.trace import Trace
from eve_runner.inputs.pins import FilePin, pin_bytes
from eve_runner.report import PAGE, PDF
from eve_runner.runs.provenance import Package, Provenance
from eve_runner.runs.receipt import common_records, load_receipt
from eve_runner.runs.registry import kind_of_run
from eve_store import Content, Link, Reader, Record

ZIP, PACK, INDEX, SUMS, SPEC = "release.zip", "run.pack", "index.json", "SHA256SUMS", "spec.toml"
ATTESTATIONS, LIBRARIES = "attestations/", "source/requirements.txt"
WEIGHTS, PLUGINS, TABLES, README, SIGNATURE = "weights/", "plugins/", "tables/", "README.txt", "signature.json"


class ReleaseIndex(Record, tag="eve.release.v1", frozen=True, kw_only=True):
    ref: str
    receipt: str
    files: dict[str, FilePin]
    excluded: dict[str, str]
    """The members that `files` cannot list, each with the reason."""
    drawn_by: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    """The ids of the code that drew the page and the tables, where it is not the run's own."""


def exclusions(signed: bool) -> dict[str, str]:
    excluded = {
        INDEX: "An index cannot hold its own hash. SHA256SUMS holds it, and it is the release's id.",
        SUMS: "It holds the hash of this index. It lists every member but itself.",
    }
    return excluded | ({SIGNATURE: "It signs this index, so SHA256SUMS leaves it out too."} if signed else {})


def is_member(name: str) -> bool:
    """Says whether some check answers for a file of this name."""
    folders = ("receipts/", "source/", ATTESTATIONS, WEIGHTS, PLUGINS)
    is_table = name.startswith(TABLES) and name.endswith(".csv")
    return name in (PACK, SPEC, PAGE, PDF, README) or name.startswith(folders) or is_table


def attestation_name(data: bytes) -> str:
    return f"{ATTESTATIONS}{pin_bytes(data).sha256}.json"


def checksums(files: Mapping[str, FilePin], index: bytes) -> bytes:
    """Lists the checksums as `sha256sum -c` reads them."""
    return "".join(f"{it.sha256}  {name}\n" for name, it in sorted({**files, INDEX: pin_bytes(index)}.items())).encode()


def pin_of(store: Reader, link: Link) -> FilePin:
    content = store.load(link, Content)
    return FilePin(content.size, content.sha256)


def receipts(store: Reader, link: Link) -> dict[str, Link]:
    """Gives the records that are copied as they are stored, so that `sha256sum` gives their ids."""
    links = {**kind_of_run(store, link).records(store, link), **common_records(store, link)}
    return {f"receipts/{name}.json": it for name, it in links.items()}


def sources(store: Reader, link: Link) -> dict[str, Link]:
    """Gives the public code that ran."""
    packages = store.load(load_receipt(store, link).provenance, Provenance).packages.values()
    public = [store.load(package, Package) for package in packages if not package.private]
    return {f"source/{name}": it for package in public for name, it in package.files.items()}


def libraries(store: Reader, link: Link) -> bytes:
    environments = store.load(load_receipt(store, link).trace, Trace).environments.values()
    lines = {f"{name}=={version}\n" for it in environments for name, version in it.libraries.items()}
    return "".join(sorted(lines)).encode()


def spec_table(store: Reader, link: Link) -> dict[str, Any]:
    """Gives the resolved spec, without the nulls that TOML lacks."""
    return dict(_without_nulls(kind_of_run(store, link).spec(store, link)))


def spec_text(store: Reader, link: Link) -> bytes:
    import tomli_w

    return tomli_w.dumps(spec_table(store, link)).encode()


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
