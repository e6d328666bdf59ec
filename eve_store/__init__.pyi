from .access import share as share
from .adding import add as add
from .browsing import cat as cat, list_refs as list_refs, log as log, show as show
from .checkouts import checkout as checkout
from .checks import Check as Check, CheckContext as CheckContext, Report as Report, run_check as run_check
from .collection import gc as gc, repack as repack
from .differences import Difference as Difference, diff as diff
from .durable import staged_directory as staged_directory
from .errors import (
    AmbiguousRef as AmbiguousRef,
    CheckFailed as CheckFailed,
    Damage as Damage,
    InvalidInput as InvalidInput,
    InvalidRecord as InvalidRecord,
    JournalError as JournalError,
    LeakFound as LeakFound,
    LimitExceeded as LimitExceeded,
    MissingObject as MissingObject,
    Nondeterminism as Nondeterminism,
    OnlyCopy as OnlyCopy,
    RefExists as RefExists,
    RemoteError as RemoteError,
    StoreError as StoreError,
    UnknownRef as UnknownRef,
    UnsupportedFormat as UnsupportedFormat,
    VerificationFailed as VerificationFailed,
    Withheld as Withheld,
)
from .eviction import evict as evict
from .healing import repair as repair
from .journal import Journal as Journal, journal_entries as journal_entries
from .kinds import (
    Content as Content,
    Directory as Directory,
    File as File,
    JournalEntry as JournalEntry,
    Signature as Signature,
    Tensor as Tensor,
)
from .leaks import Leak as Leak, Publication as Publication
from .names import escape_name as escape_name
from .naming import drop as drop, tag as tag
from .packing import pack as pack
from .packview import open_pack as open_pack
from .reader import Reader as Reader
from .records import Link as Link, Record as Record, canonical as canonical, link_to as link_to
from .refs import Ref as Ref
from .remotes.pulling import pull as pull, remote_refs as remote_refs
from .remotes.pushing import push as push
from .signing import create_key as create_key, sign as sign
from .store import Store as Store
from .transaction import Transaction as Transaction
from .unpacking import unpack as unpack
from .usage import du as du
from .verification import (
    Options as Options,
    verify as verify,
    verify_all as verify_all,
    verify_file as verify_file,
    verify_pack as verify_pack,
)
