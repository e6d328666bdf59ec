"""Defines every error that the store raises on purpose."""

from collections.abc import Sequence


class StoreError(Exception):
    """All declared errors derive from this one."""


class InvalidInput(StoreError):
    """A name, path, key or argument cannot be used."""


class InvalidRecord(StoreError):
    """A value has no canonical form, or bytes are not the record that they should be."""


class LimitExceeded(StoreError):
    """Input is past one of the limits in `eve_store.limits`."""


class MissingObject(StoreError):
    """A linked object is not here."""


class Withheld(MissingObject):
    """A private object is not here."""


class Damage(StoreError):
    """Stored bytes are not what was written."""


class UnsupportedFormat(StoreError):
    """A store or pack is in a format version that this program does not know."""


class UnknownRef(StoreError):
    """Nothing has this name."""


class AmbiguousRef(StoreError):
    """Several things have this name."""


class RefExists(StoreError):
    """The name is taken, now or by a dropped ref."""


class JournalError(StoreError):
    """A journal entry does not follow from those before it."""


class Nondeterminism(StoreError):
    """One memo key was given two different outputs."""


class VerificationFailed(StoreError):
    """An operation was refused because its input does not verify."""


class OnlyCopy(StoreError):
    """An eviction was refused because no other copy could be verified."""


class LeakFound(StoreError):
    """A leak scanner objects to what was about to be made public."""


class RemoteError(StoreError):
    """A remote cannot be reached, or does not do what was asked."""


class CheckFailed(StoreError):
    """A function given to `run_check` raises this to fail that check with a message."""


def some_of(items: Sequence[str], most: int, separator: str = ", ") -> str:
    """Join the first items for a message, and say how many are left out."""
    rest = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])
