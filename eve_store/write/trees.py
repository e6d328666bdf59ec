"""Puts a folder into a store."""

import os
from pathlib import Path
from stat import S_IROTH, S_IXUSR

from eve_store import limits
from eve_store.disk.modes import ANYONE, audience_of
from eve_store.disk.owners import is_temporary
from eve_store.disk.source_files import SourceFile, special_refusal, symlink_refusal
from eve_store.errors import InvalidInput, LimitExceeded
from eve_store.objects.chunking import cut, safetensors_cuts
from eve_store.objects.directories import DirectoryEntry, build_directory, check_count, spell_file_name
from eve_store.objects.kinds import File
from eve_store.objects.records import Link
from eve_store.progress import Meter
from eve_store.system import literal
from eve_store.write.objects import ObjectWriter

_Identity = tuple[int, int]


def put_tree(writer: ObjectWriter, path: Path, *, follow_symlinks: bool, private: bool, pin: bool) -> Link:
    if literal(path.resolve()).is_relative_to(literal(writer.store.path.resolve())):
        raise InvalidInput(f"{path} is part of the store itself")
    if path.is_symlink() and not follow_symlinks:
        raise symlink_refusal(str(path))
    with Meter("adding") as meter:
        tree = _Tree(writer, follow_symlinks, private, pin, meter)
        audience = tree.audiences.above(path)
        if path.is_dir():
            return tree.put_folder(str(path), "", (), audience).link
        if path.exists() and not path.is_file():
            raise special_refusal(str(path))
        return build_directory([tree.put_file(str(path), path.name, audience)], writer.put_whole)[0]


class _Tree:
    def __init__(self, writer: ObjectWriter, follow_symlinks: bool, private: bool, pin: bool, meter: Meter) -> None:
        self._meter = meter
        self._writer, self._follow, self._private, self._pin = writer, follow_symlinks, private, pin
        self.audiences = writer.store.audiences()
        self._store = _identity(str(writer.store.path))

    def put_folder(self, path: str, name: str, ancestors: tuple[_Identity, ...], audience: int) -> DirectoryEntry:
        audience = min(audience, audience_of(Path(path).stat(), self.audiences.group))
        if (identity := _identity(path)) in ancestors:
            raise InvalidInput(f"{path} is a link to a folder that contains it")
        if len(ancestors) > limits.TREE_NESTING:
            raise LimitExceeded(f"folders nest deeper than the limit of {limits.TREE_NESTING} at {path}")
        with os.scandir(path) as scan:
            children = sorted(scan, key=os.DirEntry.inode)  # which is roughly their order on the disk
        # An unfinished checkout or pack is nobody's data.
        children = [child for child in children if child.name[0] != "." or not is_temporary(child.name)]
        entries = []
        for child in children:
            inner = min(audience, self._behind_link(child.path)) if self._follow and child.is_symlink() else audience
            if child.is_file(follow_symlinks=self._follow):
                entries.append(self.put_file(child.path, child.name, inner))
            elif child.is_dir() and _identity(child.path) == self._store:
                continue
            elif child.is_dir(follow_symlinks=self._follow):
                entries.append(self.put_folder(child.path, child.name, (*ancestors, identity), inner))
            elif child.is_symlink() and not self._follow:
                raise symlink_refusal(child.path)
            elif not Path(child.path).exists():
                raise InvalidInput(f"{child.path} is a link to nothing, or was removed while its folder was read")
            else:
                raise special_refusal(child.path)
        link, record = build_directory(entries, self._writer.put_whole)
        check_count(record, path)
        return DirectoryEntry(spell_file_name(name), link, record.size, record.count + 1, is_folder=True)

    def put_file(self, path: str, name: str, audience: int) -> DirectoryEntry:
        with SourceFile(path, follow_symlinks=self._follow) as file:
            if not file.size:  # It hides nothing, and would restrict every other empty file.
                audience = ANYONE
            elif audience != ANYONE or not file.mode & S_IROTH:
                audience = self._writer.store.admit(path, min(audience, audience_of(file.status, self.audiences.group)))
            if file.size <= limits.BLOB_BYTES and not name.endswith(".safetensors"):
                link = self._writer.put_blob(file.read(0, file.size), self._private, audience)
                self._meter.advance(file.size)
            else:
                link = self._put_large(file, audience)
        return DirectoryEntry(spell_file_name(name), link, file.size, 1, False, file.mode & S_IXUSR != 0)

    def _behind_link(self, path: str) -> int:
        return self.audiences.above(path) if os.path.exists(path) else ANYONE  # noqa: PTH110 (false for a loop too)

    def _put_large(self, file: SourceFile, audience: int) -> Link:
        def read(start: int, stop: int) -> bytes:
            self._meter.advance(stop - start)
            return file.read(start, stop)

        writer, cuts = self._writer, safetensors_cuts(file.read, file.size)
        if self._pin:
            link = writer.put_content(read, file.size, cuts, audience)
        else:
            parts = writer.put_parts(read, cut(file.size, cuts), audience)
            link = writer.put_whole(File(file.size, parts), audience)
        return link.as_private() if self._private else link


def _identity(path: str) -> _Identity:
    status = Path(path).stat()
    return status.st_dev, status.st_ino
