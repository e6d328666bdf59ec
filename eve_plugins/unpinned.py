"""Stopping a family that opens a file which a plain string option names. No key would cover that file's content.

It guards against a mistake, and is no sandbox.
"""

import ctypes
import glob
import hashlib
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from eve_plugins.contracts import Configurable, Options
from eve_plugins.errors import PluginError
from eve_plugins.files import strings

PLACEHOLDER = re.compile(r"\{[^{}/]*\}|%[0-9]*[ds]")
CODE_SUFFIXES = (".py", ".pyc", ".so")
IN_OPEN = 0x20
INOTIFY_EVENT = struct.Struct("iIII")

_watches: dict[int, list[Path]] = {}
"""The paths that Python has opened during each call that is being watched."""
_caught: dict[tuple[type, str, str], Path] = {}
"""By family, option and value. A family that has kept what it read would not open the file a second time."""


@contextmanager
def watched(family: Configurable[Any], options: Options) -> Iterator[None]:
    """Around each call that hands a family its options."""
    names = list(_names(msgspec.to_builtins(options)))
    opened: list[Path] = []
    try:
        with ExitStack() as stack:
            if names:
                stack.enter_context(_python_opens(opened))
                stack.enter_context(_native_opens([path for _, _, it in names for path in _existing(it)], opened))
            yield
    finally:  # also after the family's own error, which is often that it did not find the file
        for field, text, pattern in names:
            key = (type(family), field, text)
            for path in opened:
                if _is_named(path, pattern) and not _is_hashed_or_installed(path, family):
                    _caught.setdefault(key, path)
            if key in _caught:
                raise PluginError(
                    f"{family.name!r} opened {_caught[key]}, which its option `{field}` names as a plain string, so "
                    "no result would be tied to that file's content; give the option the type "
                    "`eve_plugins.PinnedFile`, and use its `read_bytes()` or `open()`"
                )


def stamp(table: Any) -> str | None:
    """Changes with anything on disk that the strings among these options could name. None if there is nothing.

    A step that the memo serves is not watched, so without this a family could pass while its file was absent.
    """
    marks = []
    for path in (path for _, _, pattern in _names(table) for path in _existing(pattern)):
        with suppress(OSError):
            for each in sorted(path.iterdir()) if path.is_dir() else [path]:
                if each.is_file():
                    status = each.stat()
                    marks.append((str(each), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return hashlib.sha256(ascii(marks).encode()).hexdigest() if marks else None


def _names(table: Any) -> Iterator[tuple[str, str, str]]:
    """Each string that could name a file: its field, itself, and as a glob in which `{layer}` or `%d` is anything."""
    for field, text in strings(table):
        if re.search(r"\w", PLACEHOLDER.sub("", text)) and "\0" not in text and len(text) < 4096:
            path = os.path.normpath(os.path.expanduser(text))  # noqa: PTH111, which raises for an unknown user
            yield field, text, PLACEHOLDER.sub("*", glob.escape(path).replace("[*]", "*"))


def _existing(pattern: str) -> list[Path]:
    found = glob.glob(pattern) + glob.glob(f"{pattern}.*")  # noqa: PTH207, which takes no absolute pattern
    return [Path(it).absolute() for it in sorted(found)]


def _is_named(opened: Path, pattern: str) -> bool:
    """As the file itself or its stem, from whatever folder, or as a folder that holds it."""
    if any(opened.match(it) for it in (pattern, f"{pattern}.*")):
        return True
    real = Path(os.path.realpath(opened))
    named = {Path(os.path.realpath(it)) for it in _existing(pattern)}
    return not named.isdisjoint([real, *real.parents, *opened.parents])


def _is_hashed_or_installed(opened: Path, family: Configurable[Any]) -> bool:
    """Code, the data of the family's own package, and what libraries read of themselves and of the system."""
    package = sys.modules.get(type(family).__module__.partition(".")[0])
    libraries = [it for it in sys.path if Path(it).name in ("site-packages", "dist-packages")]
    roots = [*getattr(package, "__path__", ()), *libraries, Path(os.__file__).parent, "/proc", "/sys"]
    is_code = opened.suffix in CODE_SUFFIXES or "__pycache__" in opened.parts
    return is_code or any(map(opened.is_relative_to, roots))


@contextmanager
def _python_opens(opened: list[Path]) -> Iterator[None]:
    _add_hook()
    _watches[id(opened)] = opened
    try:
        yield
    finally:
        del _watches[id(opened)]


@cache
def _add_hook() -> None:
    """Once, since an audit hook cannot be removed."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if _watches and event == "open" and not isinstance(arguments[0], int):
            for opened in list(_watches.values()):
                opened.append(Path(os.fsdecode(arguments[0])).absolute())

    sys.addaudithook(note)


@contextmanager
def _native_opens(paths: list[Path], opened: list[Path]) -> Iterator[None]:
    """Python hears nothing of what safetensors, HDF5 or a child process opens, but Linux's inotify does."""
    if sys.platform != "linux" or not paths:
        yield
        return
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        raise PluginError(f"{paths[0]}, which an option names, cannot be watched: {os.strerror(ctypes.get_errno())}")
    with os.fdopen(descriptor, "rb", buffering=0) as events:
        watches = {libc.inotify_add_watch(descriptor, os.fsencode(path), IN_OPEN): path for path in paths}
        try:
            yield
        finally:
            data, at = events.readall() or b"", 0
            while at < len(data):
                watch, mask, _, length = INOTIFY_EVENT.unpack_from(data, at)
                at += INOTIFY_EVENT.size + length
                if mask == IN_OPEN:  # of a file, and not of a folder
                    opened.append(watches[watch] / os.fsdecode(data[at - length : at].rstrip(b"\0")))
