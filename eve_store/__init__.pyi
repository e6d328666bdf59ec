from .command import (
    Commands as Commands,
    EXIT_UNVERIFIED as EXIT_UNVERIFIED,
    emit as emit,
    json_option as json_option,
    store_option as store_option,
)
from .commands.add import add as add
from .commands.checkout import checkout as checkout
from .commands.diff import Difference as Difference, diff as diff
from .commands.show import cat as cat, list_refs as list_refs, log as log, show as show
from .commands.sign import create_key as create_key, sign as sign
from .disk.durable import refuse_existing as refuse_existing, staged_directory as staged_directory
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
    some_of as some_of,
)
from .maintenance.du import du as du
from .maintenance.gc import gc as gc, repack as repack
from .maintenance.repair import repair as repair
from .maintenance.share import share as share
from .maintenance.tags import drop as drop, tag as tag
from .objects.directories import file_name as file_name, leaves as leaves
from .objects.kinds import (
    BYTE_KINDS as BYTE_KINDS,
    Content as Content,
    Directory as Directory,
    File as File,
    JournalEntry as JournalEntry,
    Signature as Signature,
    Tensor as Tensor,
    kind_of as kind_of,
)
from .objects.records import (
    Link as Link,
    Record as Record,
    canonical as canonical,
    link_to as link_to,
    links_in as links_in,
)
from .read.lookup import one_ref as one_ref, refs_for as refs_for
from .read.pack_view import is_pack as is_pack, open_pack as open_pack
from .read.reader import Reader as Reader
from .read.walk import Seen as Seen, Visit as Visit, walk as walk
from .refs.names import escape_name as escape_name, is_reserved as is_reserved
from .refs.refs import Ref as Ref
from .store.journal import Journal as Journal, journal_entries as journal_entries, journal_prefix as journal_prefix
from .store.store import Store as Store
from .transfer.evict import evict as evict
from .transfer.leaks import Leak as Leak, Publication as Publication
from .transfer.pack import pack as pack
from .transfer.private_files import PrivateFiles as PrivateFiles, is_eves_own as is_eves_own
from .transfer.remotes.pull import pull as pull, remote_refs as remote_refs
from .transfer.remotes.push import push as push
from .transfer.selection import TransferSet as TransferSet
from .transfer.unpack import unpack as unpack
from .verification.checks import (
    Check as Check,
    CheckContext as CheckContext,
    Report as Report,
    check_from_error as check_from_error,
    concluded as concluded,
    missing_library as missing_library,
    run_check as run_check,
)
from .verification.signatures import (
    check_signature as check_signature,
    make_signature as make_signature,
    read_private_key as read_private_key,
    read_public_key as read_public_key,
)
from .verification.verify import (
    Options as Options,
    check_options as check_options,
    expected_ids as expected_ids,
    require_verified as require_verified,
    verify as verify,
    verify_all as verify_all,
    verify_file as verify_file,
    verify_pack as verify_pack,
)
from .write.transaction import Transaction as Transaction, now as now
