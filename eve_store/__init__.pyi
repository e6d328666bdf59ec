from .maintenance.share import share as share
from .commands.add import add as add
from .commands.show import cat as cat, list_refs as list_refs, log as log, show as show
from .commands.checkout import checkout as checkout
from .verification.checks import Check as Check, CheckContext as CheckContext, Report as Report, run_check as run_check
from .maintenance.gc import gc as gc, repack as repack
from .commands.diff import Difference as Difference, diff as diff
from .disk.durable import staged_directory as staged_directory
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
from .transfer.evict import evict as evict
from .maintenance.repair import repair as repair
from .store.journal import Journal as Journal, journal_entries as journal_entries
from .objects.kinds import (
    Content as Content,
    Directory as Directory,
    File as File,
    JournalEntry as JournalEntry,
    Signature as Signature,
    Tensor as Tensor,
)
from .transfer.leaks import Leak as Leak, Publication as Publication
from .refs.names import escape_name as escape_name
from .maintenance.tags import drop as drop, tag as tag
from .transfer.pack import pack as pack
from .read.pack_view import open_pack as open_pack
from .read.reader import Reader as Reader
from .objects.records import Link as Link, Record as Record, canonical as canonical, link_to as link_to
from .refs.refs import Ref as Ref
from .transfer.remotes.pull import pull as pull, remote_refs as remote_refs
from .transfer.remotes.push import push as push
from .commands.sign import create_key as create_key, sign as sign
from .store.store import Store as Store
from .write.transaction import Transaction as Transaction
from .transfer.unpack import unpack as unpack
from .maintenance.du import du as du
from .verification.verify import (
    Options as Options,
    verify as verify,
    verify_all as verify_all,
    verify_file as verify_file,
    verify_pack as verify_pack,
)
