"""Who may read what. An audience is a mask of permission bits, and a grant is bits that overrule the umask."""

import os
import stat
from pathlib import Path

OWNER, GROUP, ANYONE = 0o700, 0o770, 0o777
GRANTS = {"group": 0o060, "all": 0o064}


def audience_of(mode: int) -> int:
    """Of a file, or of what lies in a folder."""
    group, others = (stat.S_IXGRP, stat.S_IXOTH) if stat.S_ISDIR(mode) else (stat.S_IRGRP, stat.S_IROTH)
    return ANYONE if mode & others else GROUP if mode & group else OWNER


def widen(target: Path | int, grant: int) -> None:
    """A folder also becomes searchable by its readers, and hands its group down."""
    if grant:
        mode = wanted = os.stat(target).st_mode  # noqa: PTH116 (may be a descriptor)
        wanted |= grant | (stat.S_ISGID | (grant & 0o444) >> 2 if stat.S_ISDIR(mode) else 0)
        if wanted != mode:
            os.chmod(target, stat.S_IMODE(wanted))  # noqa: PTH101
