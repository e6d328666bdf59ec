"""Reads a user's file so that what is stored is what it held at one moment."""

import errno
import os
import stat
from typing import Self

from eve_store.errors import InvalidInput
from eve_store.system import NO_FOLLOW, NO_WAIT, READ, read_at

_FOLLOWING, _NOT_FOLLOWING = READ | NO_WAIT, READ | NO_WAIT | NO_FOLLOW


class SourceFile:
    """Reads a regular file, which on leaving the block must be as it was when opened."""

    __slots__ = ("_fd", "mode", "path", "size", "status")

    def __init__(self, path: str, *, follow_symlinks: bool) -> None:
        self.path = path
        try:
            self._fd = os.open(path, _FOLLOWING if follow_symlinks else _NOT_FOLLOWING)
        except OSError as error:
            if error.errno == errno.ELOOP and not follow_symlinks:
                raise symlink_refusal(path) from error
            raise
        self.status = os.fstat(self._fd)
        if not stat.S_ISREG(self.status.st_mode):
            os.close(self._fd)
            raise special_refusal(path)
        self.size = self.status.st_size
        self.mode = self.status.st_mode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        before, after = self.status, os.fstat(self._fd)
        os.close(self._fd)
        # A program can put the modification time back, but not the change time, which Windows does not give.
        touched = after.st_ctime_ns != before.st_ctime_ns or after.st_mtime_ns != before.st_mtime_ns
        if failure is None and (touched or after.st_size != before.st_size):
            raise self._changed()

    def read(self, start: int, stop: int) -> bytes:
        # Asking for a byte past the end notices growth, and files such as those in /proc that understate their size.
        data = read_at(self._fd, stop - start + (stop == self.size), start)
        if len(data) != stop - start:
            raise self._changed()
        return data

    def _changed(self) -> InvalidInput:
        return InvalidInput(f"{self.path} changed while it was read; add it once it is complete")


def symlink_refusal(path: str) -> InvalidInput:
    return InvalidInput(f"{path} is a symbolic link; pass --follow-symlinks to store what it points to")


def special_refusal(path: str) -> InvalidInput:
    return InvalidInput(f"{path} is not a regular file; pipes, sockets and devices cannot be stored")
