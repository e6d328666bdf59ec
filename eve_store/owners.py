"""Names for temporary files and leases that say which process owns them, so that leftovers can be told from work."""

import hashlib
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

FOREIGN_PATIENCE_SECONDS = 7 * 24 * 3600


def owned_name() -> str:
    return f"{_machine()}-{os.getpid()}-{os.urandom(8).hex()}"


def is_abandoned(path: Path) -> bool:
    """Whether the file's owner is gone. Another machine's process cannot be asked, so it is given a week."""
    try:
        machine, pid, _ = path.name.split("-")[-3:]
        if machine != _machine():
            return time.time() - path.stat().st_mtime > FOREIGN_PATIENCE_SECONDS
        os.kill(int(pid), 0)
    except (ProcessLookupError, FileNotFoundError):
        return True
    except (PermissionError, ValueError, OverflowError):
        pass
    return False


@cache
def _machine() -> str:
    # Containers share a host name but not process ids.
    identity = os.uname().nodename
    with suppress(OSError):
        identity += str(Path("/proc/self/ns/pid").readlink())
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
