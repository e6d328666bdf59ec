"""Stopping a plugin that reads a file which is not pinned. No key would cover that file's content.

It guards against a mistake, and is no sandbox.
"""

import ctypes
import dataclasses
import glob
import hashlib
import os
import re
import struct
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec

from eve_plugins.contracts import Configurable, Family, Options
from eve_plugins.errors import PluginError
from eve_plugins.files import strings

PLACEHOLDER = re.compile(r"\{[^{}/]*\}|%[0-9]*[ds]")
CODE_SUFFIXES = (".py", ".pyc", ".so")
IN_OPEN = 0x20
INOTIFY_EVENT = struct.Struct("iIII")
COMPILER_CACHE = re.compile(r"torchinductor_.*|torch_extensions|\.triton")
FAMILY_REMEDY = "name it in an option of the type `eve_plugins.PinnedFile`, and use its `read_bytes()` or `open()`"
OTHER_REMEDY = "keep the file in the plugin's package, or pass its values as options or as a `vector-file` source"
STEP_REMEDY = "make the file an input of the step, as a pipeline's `files` does, and read it from `job.store`"
SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/share/zoneinfo")
CACHE_VARIABLES = ("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
NOT_THE_PLUGIN = ("importlib", "linecache", "eve_store", "eve_runner")
"""What these read when a plugin calls them is code, or is Eve's own business."""


@dataclasses.dataclass(eq=False)
class _Watch:
    """This collects the files that are opened during one call of a plugin."""

    packages: set[str]
    """These are the top-level packages of the plugin's class and of its bases."""
    opened: list[Path] = dataclasses.field(default_factory=list)
    """Something in the process opened these."""
    read: list[Path] = dataclasses.field(default_factory=list)
    """The plugin's code read these, and did not make them during this call."""
    made: set[Path] = dataclasses.field(default_factory=set)
    noun: str = "option"
    store: Path | None = None
    """A step reads this store through its job, even if one of its parameters happens to name a file there."""


_watches: list[_Watch] = []
_caught: dict[Hashable, str] = {}
"""Refusals are kept by plugin and options, since a plugin that keeps what it read does not open the file again."""


@contextmanager
def watched(plugin: Configurable[Any], options: Options) -> Iterator[None]:
    """Wrap each call that hands a plugin its options. Raise PluginError if it reads a file that is not pinned."""
    if _package_of(type(plugin).__module__) == "eve_plugins":  # they read none, and an edit may fire very often
        yield
        return
    packages = {_package_of(it.__module__) for it in type(plugin).__mro__} - {"eve_plugins"} - sys.stdlib_module_names
    remedy = FAMILY_REMEDY if isinstance(plugin, Family) else OTHER_REMEDY
    with _refusing(_Watch(packages), type(plugin), options, repr(plugin.name), remedy):
        yield


def watched_step(
    operation: Callable[..., object], parameters: msgspec.Struct, packages: Iterable[str], store: Path
) -> AbstractContextManager[None]:
    """Wrap the call of a step that is keyed on the source of these packages, as `watched` wraps that of a plugin."""
    watch = _Watch(set(packages), noun="parameter", store=Path(os.path.realpath(store)))
    return _refusing(watch, operation, parameters, "it", STEP_REMEDY)


@contextmanager
def _refusing(watch: _Watch, code: Hashable, options: msgspec.Struct, who: str, remedy: str) -> Iterator[None]:
    names = list(_names(msgspec.to_builtins(options)))
    try:
        with _python_opens(watch), _native_opens([path for _, _, it in names for path in _existing(it)], watch.opened):
            yield
    finally:  # also after the plugin's own error, which is often that it did not find the file
        key = (code, repr(options))
        if problem := _caught.get(key) or _problem(watch, names):
            _caught[key] = problem
            raise PluginError(f"{who} {problem}, so no result would be tied to that file's content; {remedy}")


def _problem(watch: _Watch, names: list[tuple[str, str, str]]) -> str | None:
    for field, _, pattern in names:
        for path in dict.fromkeys(watch.opened):
            if watch.store and Path(os.path.realpath(path)).is_relative_to(watch.store):
                continue
            if _is_named(path, pattern) and not _is_hashed_or_installed(path, watch.packages):
                return f"opened {path}, which its {watch.noun} `{field}` names as a plain string"
    for path in watch.read:
        if not _is_hashed_or_installed(path, watch.packages) and not _is_cache_or_system(path):
            return f"opened {path}, which is neither pinned nor part of its package"
    return None


def stamp(table: Any) -> str | None:
    """Return a hash that changes with anything on disk that the strings among these options could name, or None.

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
    """Yield each string that could name a file: its field, itself, and a glob in which `{layer}` is anything."""
    for field, text in strings(table):
        if re.search(r"\w", PLACEHOLDER.sub("", text)) and "\0" not in text and len(text) < 4096:
            path = os.path.normpath(os.path.expanduser(text))  # noqa: PTH111, which raises for an unknown user
            yield field, text, PLACEHOLDER.sub("*", glob.escape(path).replace("[*]", "*"))


def _existing(pattern: str) -> list[Path]:
    found = glob.glob(pattern) + glob.glob(f"{pattern}.*")  # noqa: PTH207, which takes no absolute pattern
    return [Path(it).absolute() for it in sorted(found)]


def _is_named(opened: Path, pattern: str) -> bool:
    """Match the pattern to the file or its stem, from whatever folder, or to a folder that holds it."""
    if any(opened.match(it) for it in (pattern, f"{pattern}.*")):
        return True
    real = Path(os.path.realpath(opened))
    named = {Path(os.path.realpath(it)) for it in _existing(pattern)}
    return not named.isdisjoint([real, *real.parents, *opened.parents])


def _is_hashed_or_installed(opened: Path, packages: set[str]) -> bool:
    """Allow code, the data of the plugin's own package, and what libraries read of themselves and of the kernel."""
    own = [root for name in (*packages, "eve_plugins") for root in getattr(sys.modules.get(name), "__path__", ())]
    libraries = [it for it in sys.path if Path(it).name in ("site-packages", "dist-packages")]
    roots = [*own, *libraries, Path(os.__file__).parent, "/proc", "/sys"]
    is_code = opened.suffix in CODE_SUFFIXES or "__pycache__" in opened.parts
    return is_code or any(map(opened.is_relative_to, roots))


def _is_cache_or_system(opened: Path) -> bool:
    """Allow the compilers' caches, which hold only what follows from code. A cache of downloads is data."""
    caches = [os.environ[name] for name in CACHE_VARIABLES if os.environ.get(name)]
    is_compiled = opened.suffix in (".nbi", ".nbc") or any(map(COMPILER_CACHE.fullmatch, opened.parts))
    is_system = any(map(opened.is_relative_to, SYSTEM_FOLDERS)) and not opened.is_relative_to("/dev/shm")
    return is_compiled or is_system or any(map(opened.is_relative_to, caches))


def _package_of(module: str) -> str:
    return module.partition(".")[0]


@contextmanager
def _python_opens(watch: _Watch) -> Iterator[None]:
    _add_hook()
    _watches.append(watch)
    try:
        yield
    finally:
        _watches.remove(watch)


@cache
def _add_hook() -> None:
    """Add it once, since an audit hook cannot be removed."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if not _watches or event not in ("open", "tempfile.mkdtemp") or isinstance(arguments[0], int):
            return
        path = Path(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100, which also takes `..` out
        for watch in list(_watches):
            if event != "open" or arguments[2] & (os.O_TRUNC | os.O_EXCL):
                watch.made.add(path)
                continue
            watch.opened.append(path)
            is_read = not arguments[2] & os.O_WRONLY and watch.made.isdisjoint([path, *path.parents])
            if is_read and _is_called_by(watch.packages, sys._getframe()) and not os.path.isdir(path):  # noqa: PTH112
                watch.read.append(path)

    sys.addaudithook(note)


def _is_called_by(packages: set[str], frame: FrameType | None) -> bool:
    """Tell the plugin's own reads from those of an import, of Eve, or of an unrelated thread."""
    while frame is not None:
        package = _package_of(str(frame.f_globals.get("__name__")))
        if package in packages or package in NOT_THE_PLUGIN:
            return package in packages
        frame = frame.f_back
    return False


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
