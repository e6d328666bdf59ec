"""Opens what a pull reads from: a remote, or another store or pack file."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from eve_store.disk.parallel import in_batches, ordered_map
from eve_store.errors import Damage, InvalidInput
from eve_store.objects.expansion_budget import ExpansionBudget
from eve_store.objects.records import Link
from eve_store.packs.packfile import decode_frame
from eve_store.read.pack_view import PackView
from eve_store.read.reader import Reader
from eve_store.refs.refs import Refs
from eve_store.store.open import is_source, open_source
from eve_store.transfer.remotes.ledger import Extent, Ledger
from eve_store.transfer.remotes.locations import local_path, open_transport
from eve_store.transfer.remotes.transport import TRANSFER_THREADS

Receiver = Callable[[bytes, bytes], None]  # is given an id and the bytes that match it, from any thread
_GAP_BYTES = 16 << 10  # Reading across a gap this small costs less than another request.


class Origin(ABC):
    refs: Refs
    budget: ExpansionBudget | None

    def admit(self, links: list[Link]) -> None:  # noqa: B027 (a pack admits all that it holds at once)
        """Charge the budget for objects that it offers, before they are fetched."""

    @abstractmethod
    def offers(self, link: Link) -> bool: ...

    @abstractmethod
    def fetch(self, links: list[Link], receive: Receiver) -> int:
        """Hand each object to `receive`, and return the bytes that were read."""


class StoreOrigin(Origin):
    def __init__(self, source: Reader) -> None:
        self.refs, self._source = source.refs, source
        self.budget = source.own.budget() if isinstance(source, PackView) else None

    def offers(self, link: Link) -> bool:
        return self._source.has(link)

    def fetch(self, links: list[Link], receive: Receiver) -> int:
        def copy(batch: list[Link]) -> int:
            for link in batch:
                receive(bytes.fromhex(link.id), self._source.read(link))
            return sum(link.size for link in batch)

        return sum(ordered_map(copy, in_batches(links)))


class RemoteOrigin(Origin):
    budget: ExpansionBudget

    def __init__(self, ledger: Ledger) -> None:
        self.refs, self._extents, self._transport = ledger.refs, ledger.extents, ledger.transport
        self.budget = ExpansionBudget()

    def admit(self, links: list[Link]) -> None:
        """Charge the budget for objects before they are fetched.

        The list may name packs that do not exist, so only the objects that are reached earn anything.
        """
        newest = [(link, self._extents[bytes.fromhex(link.id)][-1]) for link in links if self.offers(link)]
        self.budget.admit((link.id, min(extent.stop - extent.start, link.size), link.size) for link, extent in newest)

    def offers(self, link: Link) -> bool:
        return bytes.fromhex(link.id) in self._extents

    def fetch(self, links: list[Link], receive: Receiver) -> int:
        """Fetch objects, trying the newest copy of each first."""
        wanted = {bytes.fromhex(link.id): link for link in links}

        def fetch_from_pack(objects: list[tuple[Extent, bytes]]) -> int:
            moved = 0
            for run in _runs(objects):
                pack, start, _ = run[0][0]
                data = memoryview(self._transport.read(pack.name, start, max(extent.stop for extent, _ in run)) or b"")
                moved += len(data)
                for extent, digest in run:
                    with suppress(Damage):
                        found = decode_frame(data[extent.start - start : extent.stop - start], wanted[digest].size)
                        if hashlib.sha256(found).digest() == digest:
                            receive(digest, found)
                            del wanted[digest]
            return moved

        moved = attempt = 0
        while wanted:
            attempt += 1
            by_pack: dict[str, list[tuple[Extent, bytes]]] = {}
            for digest in wanted:
                if attempt > len(extents := self._extents[digest]):
                    where = f"{self._transport.label}/{extents[0].pack.name}"
                    raise Damage(f"object {digest.hex()} in {where} is damaged or gone; `push --resend` restores it")
                by_pack.setdefault(extents[-attempt].pack.sha256, []).append((extents[-attempt], digest))
            moved += sum(ordered_map(fetch_from_pack, by_pack.values(), TRANSFER_THREADS))
        return moved


@contextmanager
def open_origin(location: str | Path) -> Iterator[Origin]:
    if (path := local_path(location)) and is_source(path):
        with open_source(path) as source:
            yield StoreOrigin(source)
        return
    with closing(open_transport(location)) as transport:
        ledger = Ledger(transport)
        if not ledger.exists:
            raise InvalidInput(f"nothing has been pushed to {transport.label}, or it may not be read")
        yield RemoteOrigin(ledger)


def _runs(objects: list[tuple[Extent, bytes]]) -> list[list[tuple[Extent, bytes]]]:
    """Group the objects of one pack that lie close enough together for one request."""
    runs: list[list[tuple[Extent, bytes]]] = []
    for extent, digest in sorted(objects, key=lambda pair: pair[0].start):
        if not runs or extent.start > runs[-1][-1][0].stop + _GAP_BYTES:
            runs.append([])
        runs[-1].append((extent, digest))
    return runs
