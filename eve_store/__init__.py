"""A content-addressed store for tensors, files and the records that tie them together.

Names are imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eve_store.adding import add
    from eve_store.browsing import cat, list_refs, log, show
    from eve_store.checkouts import checkout
    from eve_store.checks import Check, CheckContext, Report, run_check
    from eve_store.collection import gc, repack
    from eve_store.differences import Difference, diff
    from eve_store.durable import staged_directory
    from eve_store.errors import (
        AmbiguousRef,
        CheckFailed,
        Damage,
        InvalidInput,
        InvalidRecord,
        JournalError,
        LeakFound,
        LimitExceeded,
        MissingObject,
        Nondeterminism,
        RefExists,
        RemoteError,
        StoreError,
        UnknownRef,
        UnsupportedFormat,
        VerificationFailed,
        Withheld,
    )
    from eve_store.healing import repair
    from eve_store.journal import Journal, journal_entries
    from eve_store.kinds import Content, Directory, File, JournalEntry, Signature, Tensor
    from eve_store.leaks import Leak, Publication
    from eve_store.names import escape_name
    from eve_store.naming import drop, evict, tag
    from eve_store.packing import pack
    from eve_store.packview import open_pack
    from eve_store.reader import Reader
    from eve_store.records import Link, Record, canonical, link_to
    from eve_store.refs import Ref
    from eve_store.remotes.pulling import pull, remote_refs
    from eve_store.remotes.pushing import push
    from eve_store.signing import create_key, sign
    from eve_store.store import Store
    from eve_store.transaction import Transaction
    from eve_store.unpacking import unpack
    from eve_store.usage import du
    from eve_store.verification import Options, verify, verify_all, verify_file, verify_pack

_MODULES = {
    "adding": "add",
    "browsing": "cat list_refs log show",
    "checkouts": "checkout",
    "checks": "Check CheckContext Report run_check",
    "collection": "gc repack",
    "differences": "Difference diff",
    "durable": "staged_directory",
    "errors": "LeakFound RemoteError AmbiguousRef CheckFailed Damage InvalidInput InvalidRecord JournalError "
    "LimitExceeded MissingObject Nondeterminism RefExists StoreError UnknownRef UnsupportedFormat "
    "VerificationFailed Withheld",
    "healing": "repair",
    "journal": "Journal journal_entries",
    "kinds": "Content Directory File JournalEntry Signature Tensor",
    "names": "escape_name",
    "naming": "drop evict tag",
    "packing": "pack",
    "packview": "open_pack",
    "reader": "Reader",
    "records": "Link Record canonical link_to",
    "signing": "create_key sign",
    "leaks": "Leak Publication",
    "refs": "Ref",
    "remotes.pulling": "pull remote_refs",
    "remotes.pushing": "push",
    "store": "Store",
    "transaction": "Transaction",
    "unpacking": "unpack",
    "usage": "du",
    "verification": "Options verify_file verify verify_all verify_pack",
}

__all__ = [
    "AmbiguousRef",
    "Check",
    "CheckContext",
    "CheckFailed",
    "Content",
    "Damage",
    "Difference",
    "Directory",
    "File",
    "InvalidInput",
    "InvalidRecord",
    "Journal",
    "JournalEntry",
    "JournalError",
    "Leak",
    "LeakFound",
    "LimitExceeded",
    "Link",
    "MissingObject",
    "Nondeterminism",
    "Options",
    "Publication",
    "Reader",
    "Record",
    "Ref",
    "RefExists",
    "RemoteError",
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
    "add",
    "canonical",
    "cat",
    "checkout",
    "create_key",
    "diff",
    "drop",
    "du",
    "escape_name",
    "evict",
    "gc",
    "journal_entries",
    "link_to",
    "list_refs",
    "log",
    "open_pack",
    "pack",
    "pull",
    "push",
    "remote_refs",
    "repack",
    "repair",
    "run_check",
    "show",
    "sign",
    "staged_directory",
    "tag",
    "unpack",
    "verify",
    "verify_all",
    "verify_file",
    "verify_pack",
]

if not TYPE_CHECKING:  # Otherwise a misspelt name would pass the type checker.

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(f"eve_store.{module}"), name)
        raise AttributeError(f"module 'eve_store' has no attribute {name!r}")
