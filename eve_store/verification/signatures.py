"""Reads Ed25519 keys, and makes and checks signatures over an object's id."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from eve_store.errors import CheckFailed, InvalidInput
from eve_store.objects.kinds import Signature
from eve_store.objects.records import Link, Record
from eve_store.refs.refs import Ref
from eve_store.verification.checks import Check

_KEY_FILE_BYTES = 64 << 10


def make_signature(key: Ed25519PrivateKey, subject: Link) -> Signature:
    signature = key.sign(_message(subject.type, subject.id)).hex()
    return Signature(subject.id, subject.type, key.public_key().public_bytes_raw().hex(), signature)


def check_signature(record: Signature) -> None:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(record.key))
        key.verify(bytes.fromhex(record.signature), _message(record.subject_type, record.subject))
    except (InvalidSignature, ValueError):
        raise CheckFailed(f"the signature of {record.subject} by {record.key} is not valid") from None


def trust_checks(refs: list[Ref], records: Iterable[Record], keys: Sequence[str | Path]) -> Iterator[Check]:
    trusted = {read_public_key(key) for key in keys}
    signers = {}
    for record in records:
        if isinstance(record, Signature) and record.key in trusted:
            try:
                check_signature(record)
            except CheckFailed:
                continue
            signers[record.subject_type, record.subject] = record.key
    if not refs:
        yield Check("trusted-key", "failed", "there is no ref that a key could have signed")
    for ref in refs:
        if signer := signers.get((ref.target.type, ref.target.id)):
            yield Check("trusted-key", "passed", f"{ref.target.id} is signed by {signer}", ref.name)
        else:
            yield Check("trusted-key", "failed", f"no trusted key has signed {ref.target.id}", ref.name)


def read_private_key(path: Path, passphrase: str | None) -> Ed25519PrivateKey:
    data, password = _read_key_file(path), passphrase.encode() if passphrase else None
    load = serialization.load_ssh_private_key if b"OPENSSH" in data else serialization.load_pem_private_key
    try:
        key = load(data, password)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise InvalidInput(f"{path} cannot be read as a private key in PEM or OpenSSH form: {error}") from error
    if not isinstance(key, Ed25519PrivateKey):
        raise InvalidInput(f"{path} is not an Ed25519 key; `eve-store keygen` makes one")
    return key


def read_public_key(given: str | Path) -> str:
    """Return a key's 32 bytes in hexadecimal, from that form or from a PEM or OpenSSH file."""
    if isinstance(given, str) and re.fullmatch("[0-9a-fA-F]{64}", given):
        return given.lower()
    data = _read_key_file(Path(given))
    load = serialization.load_pem_public_key if data.startswith(b"-----") else serialization.load_ssh_public_key
    try:
        key = load(data)
    except (ValueError, UnsupportedAlgorithm) as error:
        raise InvalidInput(f"{given} is not a public key in PEM or OpenSSH form") from error
    if not isinstance(key, Ed25519PublicKey):
        raise InvalidInput(f"{given} is not an Ed25519 key")
    return key.public_bytes_raw().hex()


def _read_key_file(path: Path) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(_KEY_FILE_BYTES).removeprefix(BOM_UTF8).lstrip()


def _message(type: str, id: str) -> bytes:
    # The first words keep a signature made for something else from passing as one of ours.
    return f"eve.signature.v1 {type} {id}".encode()
