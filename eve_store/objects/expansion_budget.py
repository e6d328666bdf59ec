"""Limits how much work a pack or a remote may ask for, given the bytes that it really holds.

Compression and repeated parts let a few kilobytes stand for a terabyte. Each cost is known before it is paid, so a
refusal is quick. An object is hashed once however often it is linked, so a file or tensor of zeros costs one blob.
"""

from collections.abc import Iterable, Sequence

from eve_store import limits
from eve_store.errors import LimitExceeded
from eve_store.objects.records import Link

_VARIABLE = "EVE_EXPANSION_LIMIT"


class ExpansionBudget:
    """Counts work before it is done.

    Only admitted objects are charged for, so what an incremental pack leaves to its receiver is free.
    """

    def __init__(self) -> None:
        self._limit = limits.from_environment(_VARIABLE, limits.EXPANSION_BYTES)
        self._spent = 0
        self._admitted: set[str] = set()
        self._parsed: set[str] = set()
        self._joined: set[str] = set()
        self._parts: set[str] = set()

    def admit(self, objects: Iterable[tuple[str, int, int]]) -> None:
        """Charge for objects before they are decoded. Each comes as its id, its stored length and its own length."""
        cost = 0
        for id, stored, size in objects:
            self._admitted.add(id)
            self._limit += limits.EXPANSION_RATIO * stored
            cost += size
        self._spend(cost, "the objects expand")

    def parse(self, link: Link) -> None:
        """Charge for a record before it is read."""
        if link.id in self._admitted and link.id not in self._parsed:
            self._spend(limits.RECORD_WEIGHT * link.size, "the records expand")
            self._parsed.add(link.id)

    def join(self, link: Link, parts: Iterable[Link]) -> None:
        """Charge for a record's parts before they are read in order, repeats and all."""
        if link.id in self._admitted and link.id not in self._joined:
            sizes = [(part.id, part.size) for part in parts]
            new = {id: size for id, size in sizes if id not in self._parts}
            self._spend(sum(size for _, size in sizes) - sum(new.values()), "repeated parts expand")
            self._joined.add(link.id)
            self._parts.update(new)

    def select(self, link: Link, parts: Sequence[Link], count: int) -> None:
        """Charge for `count` of a record's parts before they are read for a slice.

        As many as are distinct have been paid for.
        """
        if count > len({part.id for part in parts}) + 1:
            self.join(link, parts)

    def _spend(self, cost: int, what: str) -> None:
        if self._spent + cost > self._limit:
            raise LimitExceeded(
                f"{what} to {self._spent + cost:,} bytes of work, past the limit of {self._limit:,} for a source "
                f"this small; if you trust it, set {_VARIABLE} to a larger size, such as 2T"
            )
        self._spent += cost
