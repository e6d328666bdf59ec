"""Wraps the calls that differ between Linux, macOS and Windows."""

import errno
import os
import re
import sys
import threading
from pathlib import Path

WINDOWS = sys.platform == "win32"
BINARY: int = getattr(os, "O_BINARY", 0)  # Without it, Windows translates line ends.
READ = os.O_RDONLY | BINARY
NO_FOLLOW: int = getattr(os, "O_NOFOLLOW", 0)
NO_WAIT: int = getattr(os, "O_NONBLOCK", 0)  # Without it, opening a named pipe would wait for a writer.
Bytes = bytes | bytearray | memoryview

_position = threading.Lock()  # One for all files, since duplicated descriptors share a position.
_DEVICES = r"con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]"
_ILLEGAL_ON_WINDOWS = rf'(?i)[\x00-\x1f"*:<>?\\|\udc80-\udcff]|[. ]\Z|\A({_DEVICES}) *(\.|\Z)'


def _seek_and_read(fd: int, length: int, offset: int, /) -> bytes:
    with _position:
        if offset >= os.fstat(fd).st_size:  # A damaged offset may be past any that can be sought.
            return b""
        os.lseek(fd, offset, os.SEEK_SET)
        return os.read(fd, length)


read_at = os.pread if hasattr(os, "pread") else _seek_and_read


def write_some(fd: int, data: Bytes, offset: int) -> int:
    if hasattr(os, "pwrite"):
        return os.pwrite(fd, data, offset)
    with _position:
        os.lseek(fd, offset, os.SEEK_SET)
        return os.write(fd, data)


def sync(fd: int) -> None:
    """Flush a file through to the medium. On macOS, fsync stops at the drive's cache."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
        except OSError as error:  # Network file systems have only fsync.
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
    os.fsync(fd)


def sync_folder(path: Path) -> None:
    """Make a folder's names durable. Windows cannot open a folder, and NTFS journals its names."""
    if not WINDOWS:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            sync(fd)
        except OSError as error:
            error.filename = str(path)
            raise
        finally:
            os.close(fd)


def literal(path: Path) -> Path:
    """Make a path absolute. On Windows it is in the form below which names such as `aux`, and long ones, are plain."""
    if sys.platform != "win32":
        return path.absolute()
    text = os.path.abspath(path)  # noqa: PTH100 (which also removes `..`)
    if text.startswith("\\\\?\\"):
        return Path(text)
    return Path("\\\\?\\UNC" + text[1:] if text.startswith("\\\\") else "\\\\?\\" + text)


def is_legal_on_windows(name: str) -> bool:
    """Tell whether Windows allows a file this name.

    Any other name would there mean a device, a stream, another name or another folder.
    """
    return not re.search(_ILLEGAL_ON_WINDOWS, name)


def host_name() -> str:
    return os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")


def is_running(pid: int) -> bool:
    if sys.platform == "win32":  # where signal 0 is Ctrl-C
        import _winapi

        query_limited_information = 0x1000
        try:
            process = _winapi.OpenProcess(query_limited_information, False, pid)
        except OSError as error:
            return isinstance(error, PermissionError)
        try:
            return _winapi.GetExitCodeProcess(process) == _winapi.STILL_ACTIVE
        finally:
            _winapi.CloseHandle(process)
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
