"""Rewrites the JSON Schemas beside this file from the store's types: python schemas/store/generate.py"""

from pathlib import Path

import msgspec

from eve_store.checks import Report
from eve_store.kinds import OWN_KINDS, kind_of
from eve_store.memo import MemoEntry
from eve_store.packview import Manifest
from eve_store.refs import Ref
from eve_store.remotes.ledger import Push


def schemas() -> dict[str, bytes]:
    types = {kind_of(kind): kind for kind in (*OWN_KINDS.values(), Ref, Manifest, MemoEntry, Push)}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": msgspec.json.format(msgspec.json.encode(dialect | msgspec.json.schema(kind))) + b"\n"
        for name, kind in [*types.items(), ("verify-report", Report)]
    }


if __name__ == "__main__":
    for name, text in schemas().items():
        Path(__file__).with_name(name).write_bytes(text)
