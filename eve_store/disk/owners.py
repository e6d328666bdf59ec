"""Names temporary files and leases after the process that owns them, so that leftovers can be told from work."""

import hashlib
import os
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from eve_store.system import host_name, is_running

TEMPORARY = ".tmp-"
FOREIGN_PATIENCE_SECONDS = 7 * 24 * 3600


def owned_name() -> str:
    return f"{_machine()}-{os.getpid()}-{os.urandom(8).hex()}"


def is_temporary(name: str) -> bool:
    return name.startswith(TEMPORARY) and bool(re.fullmatch("[0-9a-f]{12}-[0-9]+-[0-9a-f]{16}", name[len(TEMPORARY) :]))


def is_abandoned(path: Path) -> bool:
    """Tell whether the file's owner is gone. Another machine's process cannot be asked, so it is given a week."""
    try:
        machine, pid, _ = path.name.split("-")[-3:]
        if machine != _machine():
            return time.time() - path.stat().st_mtime > FOREIGN_PATIENCE_SECONDS
        return not is_running(int(pid))
    except FileNotFoundError:
        return True
    except (PermissionError, ValueError, OverflowError):
        return False


@cache
def _machine() -> str:
    # Containers share a host name but not process ids.
    identity = host_name()
    with suppress(OSError):
        identity += str(Path("/proc/self/ns/pid").readlink())
    return hashlib.sha256(identity.encode()).hexdigest()[:12]
