"""Reading a stranger's ZIP within bounds, and holding it to its own index."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from hashlib import sha256
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import msgspec

from eve_runner.inputs.pins import FilePin, pin_bytes
from eve_runner.release import layout
from eve_runner.release.layout import INDEX, PACK, README, SIGNATURE, SPEC, SUMS, ReleaseIndex
from eve_runner.report import PAGE, PDF
from eve_runner.runs.checks import require
from eve_store import Check, CheckFailed

# What the compressed members may take. The pack and the weights are stored as they are, and so cannot grow.
MOST_BYTES, FREE_BYTES, MOST_GROWTH = 1 << 30, 64 << 20, 100
_PIECE = 1 << 20
_UNREADABLE = (BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


@contextmanager
def open_container(path: Path) -> Iterator["Container"]:
    """Raises CheckFailed for a ZIP that is damaged, too large or without an index."""
    try:
        archive = ZipFile(path)
    except _UNREADABLE as error:
        raise CheckFailed(f"the ZIP is truncated or damaged: {error}") from None
    with archive:
        _refuse_bombs(archive, path.stat().st_size)
        yield Container(archive)


class Container:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        require(INDEX in archive.namelist(), f"the ZIP has no {INDEX} at its root, so it is not a release")
        self._listing = self.read(INDEX)
        self.id = pin_bytes(self._listing)
        """The index's pin. Its SHA-256 is the release's id."""
        try:
            self.index = msgspec.json.decode(self._listing, type=ReleaseIndex)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise CheckFailed(f"{INDEX} cannot be read: {error}") from None

    def under(self, folder: str) -> dict[str, FilePin]:
        return {name: pin for name, pin in self.index.files.items() if name.startswith(folder)}

    def read(self, name: str) -> bytes:
        return b"".join(self._pieces(name))

    def extract(self, name: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._pieces(name))

    def checks(self) -> Iterator[Check]:
        counts, files = Counter(self._archive.namelist()), self.index.files
        excluded = layout.exclusions(signed=SIGNATURE in self.index.excluded)
        listed = {*files, *excluded}
        faults = {name: "is no part of a release" for name in files if not layout.is_member(name)}
        faults |= {name: "is in the ZIP and not in its index" for name in counts if name not in listed}
        faults |= {
            name: "is missing" for name in sorted({*listed, PACK, PAGE, PDF, README, SPEC}) if name not in counts
        }
        faults |= {name: "is in the ZIP more than once" for name, count in counts.items() if count > 1}
        faults |= {name: "would be extracted outside its folder" for name in counts if _escapes(name)}
        faults |= {INDEX: "has other exclusions than a release's"} if self.index.excluded != excluded else {}
        yield from member_checks("release members", faults, f"exactly the {len(listed):,} that the index names")
        pins, unreadable = {}, []
        for name in counts:
            try:
                pins[name] = self._pin(name)
            except CheckFailed as fault:
                unreadable.append(Check("release CRCs", "failed", str(fault), name))
        yield from unreadable or [Check("release CRCs", "passed", f"{len(pins):,} members match theirs")]
        expected = files | {SUMS: pin_bytes(layout.checksums(files, self._listing))}
        faults = {
            name: "has another length or SHA-256 than the index gives"
            for name, it in pins.items()
            if expected.get(name, it) != it
        }
        yield from member_checks("release hashes", faults, f"every length and SHA-256 is as in {INDEX} and {SUMS}")

    def _pin(self, name: str) -> FilePin:
        digest = sha256()
        for piece in self._pieces(name):
            digest.update(piece)
        return FilePin(self._archive.getinfo(name).file_size, digest.hexdigest())

    def _pieces(self, name: str) -> Iterator[bytes]:
        """Yields a member in pieces, since one read inflates a gigabyte whatever size the member declares."""
        try:
            entry = copy(self._archive.getinfo(name))
            left = entry.file_size
            entry.file_size += 1  # zipfile would stop at the declared size, and miss what other tools extract
            with self._archive.open(entry) as member:
                while piece := member.read(_PIECE):
                    left -= len(piece)
                    yield piece
        except (KeyError, *_UNREADABLE) as error:
            raise CheckFailed(f"{name} cannot be read: {error}") from None
        require(left == 0, f"{name} does not have the size that it declares")


def member_checks(name: str, faults: Mapping[str, str], detail: str) -> list[Check]:
    """Gives one failure for each member that has a fault, or else a pass."""
    failures = [Check(name, "failed", f"{member} {fault}", member) for member, fault in faults.items()]
    return failures or [Check(name, "passed", detail)]


def _refuse_bombs(archive: ZipFile, size: int) -> None:
    members = archive.infolist()
    for it in members:
        # zipfile inflates bzip2 and LZMA with no bound, however little is asked for.
        known = it.compress_type in (ZIP_STORED, ZIP_DEFLATED)
        require(known, f"{it.filename} is compressed by method {it.compress_type}, and a release uses only deflate")
        honest = it.compress_type == ZIP_DEFLATED or it.file_size == it.compress_size
        require(honest, f"{it.filename} does not have the size that it declares")
    require(sum(it.compress_size for it in members) <= size, "its members overlap, or declare more bytes than it has")
    unpacked = sum(it.file_size for it in members if it.compress_type == ZIP_DEFLATED)
    limit = min(MOST_BYTES, FREE_BYTES + MOST_GROWTH * size)
    require(unpacked <= limit, f"its members would take {unpacked:,} bytes, past the limit of {limit:,}")


def _escapes(name: str) -> bool:
    return "\\" in name or ":" in name or any(part in ("", "..") for part in name.removesuffix("/").split("/"))
