"""Works out who may read what.

An audience is a mask of permission bits, and a grant is bits that overrule the umask.
"""

import os
import stat
import sys
from pathlib import Path

OWNER, GROUP, ANYONE = 0o700, 0o770, 0o777
GRANTS = {"group": 0o060, "all": 0o064}


def audience_of(status: os.stat_result, group: int) -> int:
    """Return the audience of a copy in `group`: of a file, or of what lies in a folder. Another group is not let in."""
    mode = status.st_mode
    members, others = (stat.S_IXGRP, stat.S_IXOTH) if stat.S_ISDIR(mode) else (stat.S_IRGRP, stat.S_IROTH)
    return ANYONE if mode & others else GROUP if mode & members and status.st_gid == group else OWNER


def group_of_new_files(folder: Path) -> int:
    """Return the group that a file gets in a folder, which need not exist yet."""
    status = next(path for path in (folder, *folder.parents) if path.exists()).stat()
    is_inherited = status.st_mode & stat.S_ISGID or sys.platform == "darwin" or not hasattr(os, "getegid")
    return status.st_gid if is_inherited else os.getegid()


class Audiences:
    """Says who may read a copy that is made in `destination`, so that it has no reader that its source lacks."""

    def __init__(self, destination: Path) -> None:
        destination = destination.resolve()
        self.group = group_of_new_files(destination)
        # A closed folder that is also above the destination keeps the same people from both.
        self._folders = dict.fromkeys(destination.parents, ANYONE)

    def above(self, path: Path | str) -> int:
        """Return the audience that the folders on the real way to a path let through."""
        return self._through(Path(path).resolve().parent)

    def of(self, path: Path | str) -> int:
        return min(self.above(path), audience_of(Path(path).stat(), self.group))

    def _through(self, folder: Path) -> int:
        if folder not in self._folders:
            outer = ANYONE if folder == folder.parent else self._through(folder.parent)
            self._folders[folder] = min(outer, audience_of(folder.stat(), self.group))
        return self._folders[folder]


def widen(target: Path | int, grant: int) -> None:
    """Add the grant's permission bits. A folder also becomes searchable by its readers, and hands its group down."""
    if grant:
        mode = wanted = os.stat(target).st_mode  # noqa: PTH116 (may be a descriptor)
        wanted |= grant | (stat.S_ISGID | (grant & 0o444) >> 2 if stat.S_ISDIR(mode) else 0)
        if wanted != mode:
            os.chmod(target, stat.S_IMODE(wanted))  # noqa: PTH101
