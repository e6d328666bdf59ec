"""Reading a user's file so that what is stored is what it held at one moment."""

import errno
import os
import stat
from typing import Self

from eve_store.errors import InvalidInput


class SourceFile:
    """A regular file, which on leaving the block must be as it was when opened."""

    __slots__ = ("_before", "_fd", "executable", "path", "size")

    def __init__(self, path: str, *, follow_symlinks: bool) -> None:
        self.path = path
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follow_symlinks else os.O_NOFOLLOW))
        except OSError as error:
            if error.errno == errno.ELOOP and not follow_symlinks:
                raise symlink_refusal(path) from error
            raise
        self._before = os.fstat(self._fd)
        if not stat.S_ISREG(self._before.st_mode):
            os.close(self._fd)
            raise special_refusal(path)
        self.size = self._before.st_size
        self.executable = bool(self._before.st_mode & stat.S_IXUSR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        before, after = self._before, os.fstat(self._fd)
        os.close(self._fd)
        # A program can put the modification time back, but not the change time.
        if failure is None and (after.st_ctime_ns != before.st_ctime_ns or after.st_size != before.st_size):
            raise self._changed()

    def read(self, start: int, stop: int) -> bytes:
        # Asking for a byte past the end notices growth, and files such as those in /proc that understate their size.
        data = os.pread(self._fd, stop - start + (stop == self.size), start)
        if len(data) != stop - start:
            raise self._changed()
        return data

    def _changed(self) -> InvalidInput:
        return InvalidInput(f"{self.path} changed while it was read; add it once it is complete")


def symlink_refusal(path: str) -> InvalidInput:
    return InvalidInput(f"{path} is a symbolic link; pass --follow-symlinks to store what it points to")


def special_refusal(path: str) -> InvalidInput:
    return InvalidInput(f"{path} is not a regular file; pipes, sockets and devices cannot be stored")
