"""A release's signature, and the members that nothing but it or the release's id can vouch for."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from eve_runner.inputs.pins import FilePin
from eve_runner.release.container import Container
from eve_runner.release.layout import SIGNATURE
from eve_runner.runs.checks import require
from eve_store import Check, Link, Signature, canonical


def signature_member(key: Path, passphrase: str | None, index: FilePin) -> bytes:
    """Signs the index as the store signs a blob."""
    from eve_store import make_signature, read_private_key

    return canonical(make_signature(read_private_key(key, passphrase), Link(index.sha256, "blob", index.size)))


def signer(release: Container) -> str:
    """Gives the key whose signature of this very index the release holds."""
    from eve_store import check_signature

    record = msgspec.json.decode(data := release.read(SIGNATURE), type=Signature)
    require(data == canonical(record), f"{SIGNATURE} holds more than a signature")
    require((record.subject_type, record.subject) == ("blob", release.id.sha256), f"{SIGNATURE} signs another index")
    check_signature(record)
    return record.key


def is_trusted(key: str, trusted: Sequence[str | Path]) -> bool:
    from eve_store import read_public_key

    return key in map(read_public_key, trusted)


def vouched(name: str, detail: str, voucher: str | None) -> Check:
    """Gives the check of something that the run's receipt does not pin."""
    if voucher:
        return Check(name, "passed", f"{detail}; {voucher} vouches for that")
    return Check(name, "not-checked", f"{detail}; only the release's id or its signature can vouch for that")
