"""Watching every write that the store makes, so as to crash, fail or interleave at each one."""

import os
import random
import re
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest

WRITES = ("open", "pwrite", "fsync", "link", "unlink", "rename", "replace", "mkdir")
DEAD_PID = 2**22 + 1  # above the largest that Linux gives out


@contextmanager
def before_each_write(hook):
    """Calls `hook(name, *arguments)` first. The hook's own writes are not watched, and nothing is really synced."""
    busy = False

    def watched(name, real):
        def call(*arguments, **keywords):
            nonlocal busy
            if not busy and (name != "open" or arguments[1] & os.O_CREAT):
                busy = True
                try:
                    hook(name, *arguments)
                finally:
                    busy = False
            return None if name == "fsync" else real(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in WRITES:
            patch.setattr(os, name, watched(name, getattr(os, name)))
        yield


@contextmanager
def at_write(number, action):
    """Acts before the write of that number. Yields a list that is empty if there were too few writes."""
    seen, reached = 0, []

    def hook(*call):
        nonlocal seen
        seen += 1
        if seen == number + 1:
            reached.append(call)
            action()

    with before_each_write(hook):
        yield reached


class Crashes:
    """A hook that gathers what a folder could hold after a crash before each write.

    A killed process leaves everything that it wrote. A power cut is bound to keep only the bytes of files that were
    synced and the names in folders that were synced; each other change may or may not have reached the disk.
    """

    def __init__(self, root):
        self.root, self.states = root, {}
        self._open = {}  # holding each file open keeps its inode number from being reused
        self._generator = random.Random(0)
        self._names = self._scan()
        self._bytes = {inode: self._read(inode) for inode in self._names.values()}

    def __call__(self, name, *arguments):
        self.states |= dict.fromkeys(self.now())
        if name == "fsync":
            status, names = os.fstat(arguments[0]), self._scan()
            if not stat.S_ISDIR(status.st_mode):
                self._bytes[status.st_ino] = self._read(status.st_ino)
                return
            for folder in (path for path, inode in names.items() if inode == status.st_ino):
                self._names = {path: inode for path, inode in self._names.items() if path.parent != folder}
                self._names |= {path: inode for path, inode in names.items() if folder in (path, path.parent)}

    def now(self):
        names = self._scan()
        mixed = {}
        for inode in dict.fromkeys(inode for _, inode in sorted([*names.items(), *self._names.items()])):
            version = self._generator.choice([names, self._names])  # by file, since a rename is atomic
            mixed |= {path: inode for path in version if version[path] == inode}
        return [
            self._state(names, self._read),
            self._state(self._names, lambda inode: self._bytes.get(inode, b"")),
            self._state(names, lambda inode: self._bytes.get(inode, b"")),
            self._state(mixed, lambda inode: self._bytes.get(inode) or bytes(len(self._read(inode)))),
        ]

    def close(self):
        for fd in self._open.values():
            os.close(fd)

    def _state(self, names, content):
        present = {path: inode for path, inode in names.items() if all(map(names.get, path.parents[:-1]))}
        return frozenset((path, None if self._read(it) is None else content(it)) for path, it in present.items())

    def _scan(self):
        names = {}
        for path in [self.root, *self.root.rglob("*")]:
            names[path.relative_to(self.root)] = inode = path.stat().st_ino
            if inode not in self._open:
                self._open[inode] = os.open(path, os.O_RDONLY)
        return names

    def _read(self, inode):
        status = os.fstat(self._open[inode])
        return None if stat.S_ISDIR(status.st_mode) else os.pread(self._open[inode], status.st_size, 0)


def restore(state, folder):
    """Writes out a state of `Crashes`, as left by a process that is now dead."""
    for path, data in sorted(state, key=lambda pair: pair[0]):
        target = Path(folder, re.sub(f"-{os.getpid()}-", f"-{DEAD_PID}-", str(path)))
        target.mkdir(exist_ok=True) if data is None else target.write_bytes(data)
    return folder
