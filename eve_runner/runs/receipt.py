"""The record that the ref of any run names."""

from typing import Any

import msgspec

from eve_runner.graph.trace import Trace
from eve_store import InvalidRecord, Link, Reader, Record

SUFFIX = "-receipt"


class Receipt(Record, frozen=True, kw_only=True):
    """The fields that the receipt of every kind of run has."""

    name: str
    protocol: Link
    result: Link
    spec: Link
    """The resolved spec, each local path cut to its last part, so that a stranger can run it again."""
    trace: Link
    provenance: Link


def is_receipt(store: Reader, link: Link) -> bool:
    return unversioned(store.kind(link)).endswith(SUFFIX)


def unversioned(tag: str) -> str:
    return tag.rpartition(".v")[0]


def load_receipt(store: Reader, link: Link) -> Receipt:
    """Reads the common fields alone, which takes no plugin."""
    try:
        table = msgspec.json.decode(store.read_record(link), type=dict[str, Any])
        return msgspec.convert({key: table[key] for key in Receipt.__struct_fields__ if key in table}, Receipt)
    except msgspec.MsgspecError as error:
        raise InvalidRecord(f"record {link.id} is malformed: {error}") from error


def common_records(store: Reader, link: Link) -> dict[str, Link]:
    """Gives the records that every run has, by name."""
    receipt = load_receipt(store, link)
    return {"receipt": link} | {name: getattr(receipt, name) for name in ("protocol", "result", "trace", "provenance")}


def code_that_ran(trace: Trace) -> dict[str, str]:
    return {package: id for step in trace.steps for package, id in step.recipe.code.items()}
