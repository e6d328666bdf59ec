"""What the ref of any run names."""

from eve_store import Link, Record


class Receipt(Record, frozen=True, kw_only=True):
    """Base of the receipts of studies and of experiments."""

    name: str
    protocol: Link
    result: Link
    spec: Link
    """The resolved spec, each local path cut to its last part, so that a stranger can run it again."""
    trace: Link
    provenance: Link
