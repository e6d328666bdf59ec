"""Makes keys, and signs refs."""

from contextlib import suppress
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from eve_store.disk.durable import create_file, refuse_existing
from eve_store.errors import RefExists
from eve_store.objects.records import link_to
from eve_store.read.lookup import one_ref
from eve_store.store.store import Store
from eve_store.verification.signatures import make_signature, read_private_key
from eve_store.verification.verify import require_verified, verify


class KeyPair(msgspec.Struct, frozen=True):
    key: str
    private_file: Path
    public_file: Path


class Signed(msgspec.Struct, frozen=True):
    ref: str
    id: str
    key: str
    signature_ref: str


def create_key(path: Path) -> KeyPair:
    """Write a new private key, readable by its owner alone, and its public half beside it as `<path>.pub`."""
    path = Path(path)
    public_path = path.with_name(path.name + ".pub")
    refuse_existing(path)
    refuse_existing(public_path)
    key = Ed25519PrivateKey.generate()
    create_file(path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), secret=True)
    create_file(public_path, key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    return KeyPair(key.public_key().public_bytes_raw().hex(), path, public_path)


def sign(store: Store, ref: str, key: Path, passphrase: str | None = None) -> Signed:
    """Sign a ref's target, once it verifies. Packs of the ref carry the signature."""
    private_key = read_private_key(key, passphrase)
    subject = one_ref(store, ref)
    require_verified(verify(store, subject.name), f"{subject.name} was not signed")
    signature = make_signature(private_key, subject.target)
    name = f"signatures/{signature.subject}/{signature.key}"
    # Ed25519 is deterministic, so signing again gives the same record.
    with suppress(RefExists), store.transaction() as transaction:
        transaction.create_ref(name, transaction.put_record(signature))
    if store.refs.get(name) != link_to(signature):
        store.refs.refuse_if_taken(name)
    return Signed(subject.name, signature.subject, signature.key, name)
