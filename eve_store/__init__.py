"""A content-addressed store for tensors, files and the records that tie them together.

Names are imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eve_store.checks import Check, CheckContext, Report, run_check
    from eve_store.durable import staged_directory
    from eve_store.errors import (
        AmbiguousRef,
        CheckFailed,
        Damage,
        InvalidInput,
        InvalidRecord,
        JournalError,
        LimitExceeded,
        MissingObject,
        Nondeterminism,
        RefExists,
        StoreError,
        UnknownRef,
        UnsupportedFormat,
        VerificationFailed,
        Withheld,
    )
    from eve_store.journal import Journal, journal_entries
    from eve_store.kinds import Content, Directory, JournalEntry, Signature, Tensor
    from eve_store.names import escape_name
    from eve_store.reader import Reader
    from eve_store.records import Link, Record, canonical, link_to
    from eve_store.store import Store
    from eve_store.transaction import Transaction

_MODULES = {
    "checks": "Check CheckContext Report run_check",
    "durable": "staged_directory",
    "errors": "AmbiguousRef CheckFailed Damage InvalidInput InvalidRecord JournalError LimitExceeded "
    "MissingObject Nondeterminism RefExists StoreError UnknownRef UnsupportedFormat VerificationFailed Withheld",
    "journal": "Journal journal_entries",
    "kinds": "Content Directory JournalEntry Signature Tensor",
    "names": "escape_name",
    "reader": "Reader",
    "records": "Link Record canonical link_to",
    "store": "Store",
    "transaction": "Transaction",
}

__all__ = [
    "AmbiguousRef",
    "Check",
    "CheckContext",
    "CheckFailed",
    "Content",
    "Damage",
    "Directory",
    "InvalidInput",
    "InvalidRecord",
    "Journal",
    "JournalEntry",
    "JournalError",
    "LimitExceeded",
    "Link",
    "MissingObject",
    "Nondeterminism",
    "Reader",
    "Record",
    "RefExists",
    "Report",
    "Signature",
    "Store",
    "StoreError",
    "Tensor",
    "Transaction",
    "UnknownRef",
    "UnsupportedFormat",
    "VerificationFailed",
    "Withheld",
    "canonical",
    "escape_name",
    "journal_entries",
    "link_to",
    "run_check",
    "staged_directory",
]

if not TYPE_CHECKING:  # Otherwise a misspelt name would pass the type checker.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(f"eve_store.{module}"), name)
        raise AttributeError(f"module 'eve_store' has no attribute {name!r}")
