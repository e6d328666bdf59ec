"""Taking a withheld envelope from a file that the reader has, by its hash."""

from collections.abc import Iterable
from pathlib import Path

from eve_runner.study.records.stored import Envelope
from eve_store import Link, Store


def lend_envelopes(store: Store, envelopes: Iterable[Link], given: Iterable[Path]) -> None:
    """Put each into the store, if a given file, or an `.eeb1` file in a given folder, has its very bytes."""
    files = [it for path in given for it in (path.rglob("*.eeb1") if path.is_dir() else [path]) if it.is_file()]
    for link in envelopes if files else ():
        envelope = store.load(link, Envelope)
        for file in files:
            if file.stat().st_size == envelope.size and not store.has_all(link):
                with store.transaction() as tx:  # other bytes get another id, which nothing links to
                    tx.put_bytes(file.read_bytes(), envelope.header.offsets)
